// Layer norm and RMS norm. `stats` holds each row's mean and reciprocal deviation.
#include <cmath>

#include "kernels/cpu/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/norm.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

void Norm(const Array& x, const Array& weight, const Array& bias, float epsilon, bool centered,
          const Array& y, const Array& stats) {
  const int64_t n = x.columns();
  const auto count = static_cast<float>(n);
  ParallelFor(x.rows(), n, [&](int64_t begin, int64_t end) HWY_ATTR {
    const auto [scratch, weight_scratch, bias_scratch] = Workspace(n, n, n);
    const float* w = Read(weight, 0, n, weight_scratch);
    const float* b = bias ? Read(bias, 0, n, bias_scratch) : nullptr;
    for (int64_t row = begin; row < end; ++row) {
      const float* in = Read(x, row * n, n, scratch);
      const float mean =
          centered ? SumBlocks(n, [&](auto block) HWY_ATTR { return block.Load(in); }) / count : 0;
      const float squares = SumBlocks(n, [&](auto block) HWY_ATTR {
        const V offset = block.Load(in) - Splat(mean);
        return offset * offset;
      });
      const float scale = 1 / std::sqrt(squares / count + epsilon);
      float* out = Target(y, row * n, scratch);
      ForBlocks(n, [&](auto block) HWY_ATTR {
        const V unit = (block.Load(in) - Splat(mean)) * Splat(scale);
        block.Store(b ? hn::MulAdd(unit, block.Load(w), block.Load(b)) : unit * block.Load(w), out);
      });
      Write(out, n, y, row * n);
      stats.as<float>()[2 * row] = mean;
      stats.as<float>()[2 * row + 1] = scale;
    }
  });
}

void NormInputGrad(const Array& dy, const Array& x, const Array& weight, const Array& stats,
                   bool centered, const Array& dx) {
  const int64_t n = x.columns();
  const auto count = static_cast<float>(n);
  ParallelFor(x.rows(), n, [&](int64_t begin, int64_t end) HWY_ATTR {
    const auto [x_scratch, dy_scratch, weight_scratch] = Workspace(n, n, n);
    const float* w = Read(weight, 0, n, weight_scratch);
    for (int64_t row = begin; row < end; ++row) {
      const float* in = Read(x, row * n, n, x_scratch);
      const float* upstream = Read(dy, row * n, n, dy_scratch);
      const V mean = Splat(stats.as<float>()[2 * row]);
      const V scale = Splat(stats.as<float>()[2 * row + 1]);
      const auto unit = [&](auto block) HWY_ATTR { return (block.Load(in) - mean) * scale; };
      const auto dunit = [&](auto block) HWY_ATTR { return block.Load(upstream) * block.Load(w); };
      const V shift = Splat(centered ? SumBlocks(n, dunit) / count : 0);
      const V along = Splat(
          SumBlocks(n, [&](auto block) HWY_ATTR { return dunit(block) * unit(block); }) / count);
      float* out = Target(dx, row * n, x_scratch);
      ForBlocks(n, [&](auto block) HWY_ATTR {
        block.Store(hn::NegMulAdd(unit(block), along, dunit(block) - shift) * scale, out);
      });
      Write(out, n, dx, row * n);
    }
  });
}

void NormWeightGrad(const Array& dy, const Array& x, const Array& stats, const Array& dweight) {
  const int64_t columns = x.columns();
  const auto add = [&](int64_t, int64_t row, int64_t column, int64_t n, float* sum) HWY_ATTR {
    float scratch[2][kRun];
    const float* in = Read(x, row * columns + column, n, scratch[0]);
    const float* upstream = Read(dy, row * columns + column, n, scratch[1]);
    const V mean = Splat(stats.as<float>()[2 * row]);
    const V scale = Splat(stats.as<float>()[2 * row + 1]);
    ForBlocks(n, [&](auto block) HWY_ATTR {
      const V unit = (block.Load(in) - mean) * scale;
      block.Store(hn::MulAdd(unit, block.Load(upstream), block.Load(sum)), sum);
    });
  };
  FoldColumns(1, x.rows(), columns, 0, dweight, add,
              [](const float* partial, int64_t n, float* sum)
                  HWY_ATTR { AddRow(partial, n, sum); });
}

void Install(Backend& backend) {
  backend.norm = Norm;
  backend.norm_input_grad = NormInputGrad;
  backend.norm_weight_grad = NormWeightGrad;
}

}  // namespace
}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels::cpu {
HWY_EXPORT(Install);
void InstallNorm(Backend& backend) { HWY_DYNAMIC_DISPATCH(Install)(backend); }
}  // namespace lockstep::kernels::cpu
#endif
