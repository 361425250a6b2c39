// Fused optimizer updates: clipping, decay and the step in one pass over memory.
#include <cmath>

#include "kernels/cpu/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/update.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/gradient_sum-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE V Narrow(double value) { return Splat(static_cast<float>(value)); }

void AdamW(const UpdateInputs& inputs, const AdamOptions& options, const Array& weight,
           const Array& first_moment, const Array& second_moment) {
  if (inputs.skip && *inputs.skip) return;
  const double rate = *inputs.learning_rate;
  const int64_t step = *options.updates + 1;
  const double step_size = rate / (1 - IntegerPower(options.beta1, step));
  const double unbias = 1 / std::sqrt(1 - IntegerPower(options.beta2, step));
  ParallelRuns(weight.size(), [&](int64_t offset, int64_t n) HWY_ATTR {
    float scratch[kRun];
    const float* gradient = ReadSum(inputs.gradient, offset, n, scratch);
    float* w = weight.as<float>() + offset;
    float* ms = first_moment.as<float>() + offset;
    float* vs = second_moment.as<float>() + offset;
    const V scale = Splat(*inputs.gradient_scale);
    const V new1 = Narrow(1 - options.beta1);
    const V old2 = Narrow(options.beta2);
    const V new2 = Narrow(1 - options.beta2);
    const V keep = Narrow(1 - rate * inputs.weight_decay);
    const V epsilon = Narrow(options.epsilon);
    const V unbiased = Narrow(unbias);
    const V size = Narrow(step_size);
    ForBlocks(n, [&](auto block) HWY_ATTR {
      const V g = block.Load(gradient) * scale;
      const V m = hn::MulAdd(g - block.Load(ms), new1, block.Load(ms));
      const V v = hn::MulAdd(g * new2, g, block.Load(vs) * old2);
      const V direction = m / hn::MulAdd(hn::Sqrt(v), unbiased, epsilon);
      block.Store(m, ms);
      block.Store(v, vs);
      block.Store(hn::NegMulAdd(size, direction, block.Load(w) * keep), w);
    });
    if (inputs.copy) Write(w, n, inputs.copy, offset);
  });
}

void Sgd(const UpdateInputs& inputs, float momentum, const Array& weight, const Array& velocity) {
  if (inputs.skip && *inputs.skip) return;
  ParallelRuns(weight.size(), [&](int64_t offset, int64_t n) HWY_ATTR {
    float scratch[kRun];
    const float* gradient = ReadSum(inputs.gradient, offset, n, scratch);
    float* w = weight.as<float>() + offset;
    float* vs = velocity ? velocity.as<float>() + offset : nullptr;
    ForBlocks(n, [&](auto block) HWY_ATTR {
      V g = hn::MulAdd(block.Load(w), Narrow(inputs.weight_decay),
                       block.Load(gradient) * Splat(*inputs.gradient_scale));
      if (vs) {
        g = hn::MulAdd(block.Load(vs), Splat(momentum), g);
        block.Store(g, vs);
      }
      block.Store(hn::NegMulAdd(Splat(*inputs.learning_rate), g, block.Load(w)), w);
    });
    if (inputs.copy) Write(w, n, inputs.copy, offset);
  });
}

void Install(Backend& backend) {
  backend.adamw = AdamW;
  backend.sgd = Sgd;
}

}  // namespace
}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels::cpu {
HWY_EXPORT(Install);
void InstallUpdate(Backend& backend) { HWY_DYNAMIC_DISPATCH(Install)(backend); }
}  // namespace lockstep::kernels::cpu
#endif
