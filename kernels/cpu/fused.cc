// Gated activations and rotary positions, each in one pass over memory.
#include "kernels/cpu/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/fused.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

// Calls body(activation, offset, n) on runs that cover `size` elements.
template <typename Body>
void ForActivationRuns(Unary kind, int64_t size, const Body& body) {
  ParallelRuns(size, [&](int64_t offset, int64_t n) HWY_ATTR {
    if (kind == Unary::kRelu) return body(Relu(), offset, n);
    if (kind == Unary::kGelu) return body(Gelu(), offset, n);
    kind == Unary::kGeluTanh ? body(GeluTanh(), offset, n) : body(Silu(), offset, n);
  });
}

void Gated(Unary kind, const Array& gate, const Array& x, const Array& y) {
  ForActivationRuns(kind, x.size(), [&](auto activation, int64_t offset, int64_t n) HWY_ATTR {
    float scratch[2][kRun];
    const float* gates = Read(gate, offset, n, scratch[0]);
    const float* in = Read(x, offset, n, scratch[1]);
    float* out = Target(y, offset, scratch[0]);
    ForBlocks(n, [&](auto block) HWY_ATTR {
      block.Store(decltype(activation)::Value(block.Load(gates)) * block.Load(in), out);
    });
    Write(out, n, y, offset);
  });
}

void GatedGrad(Unary kind, const Array& dy, const Array& gate, const Array& x, const Array& dgate,
               const Array& dx) {
  ForActivationRuns(kind, x.size(), [&](auto activation, int64_t offset, int64_t n) HWY_ATTR {
    using Activation = decltype(activation);
    float scratch[3][kRun];
    const float* gates = Read(gate, offset, n, scratch[0]);
    const float* in = Read(x, offset, n, scratch[1]);
    const float* upstream = Read(dy, offset, n, scratch[2]);
    float* for_gate = Target(dgate, offset, scratch[0]);
    float* for_x = Target(dx, offset, scratch[1]);
    ForBlocks(n, [&](auto block) HWY_ATTR {
      const V g = block.Load(gates);
      const V d = block.Load(upstream);
      block.Store(Activation::Grad(d * block.Load(in), g), for_gate);
      block.Store(d * Activation::Value(g), for_x);
    });
    Write(for_gate, n, dgate, offset);
    Write(for_x, n, dx, offset);
  });
}

// One head of one token. `in` and `out` may be one row.
void Turn(const float* in, const RotaryAngles& angles, int64_t position, int64_t pairs,
          float* out) {
  const float* cos = angles.cos.as<float>() + position * pairs;
  const float* sin = angles.sin.as<float>() + position * pairs;
  const float sign = angles.reversed ? -1 : 1;
  if (angles.interleaved) {
    for (int64_t i = 0; i < pairs; ++i) {
      const float a = in[2 * i];
      const float b = in[2 * i + 1];
      out[2 * i] = a * cos[i] - b * (sign * sin[i]);
      out[2 * i + 1] = b * cos[i] + a * (sign * sin[i]);
    }
    return;
  }
  ForBlocks(pairs, [&](auto block) HWY_ATTR {
    const V a = block.Load(in);
    const V b = block.Load(in + pairs);
    const V c = block.Load(cos);
    const V s = block.Load(sin) * Splat(sign);
    block.Store(a * c - b * s, out);
    block.Store(b * c + a * s, out + pairs);
  });
}

void Rotary(const Array& x, const RotaryAngles& angles, const Array& y) {
  const int64_t length = x.extents[1];
  const int64_t width = x.columns();
  const int64_t n = x.extents[2] * width;
  ParallelFor(x.extents[0] * length, n, [&](int64_t begin, int64_t end) HWY_ATTR {
    const auto [scratch] = Workspace(n);
    for (int64_t token = begin; token < end; ++token) {
      const float* in = Read(x, token * n, n, scratch);
      float* out = Target(y, token * n, scratch);
      for (int64_t at = 0; at < n; at += width)
        Turn(in + at, angles, token % length, width / 2, out + at);
      Write(out, n, y, token * n);
    }
  });
}

void Install(Backend& backend) {
  backend.gated = Gated;
  backend.gated_grad = GatedGrad;
  backend.rotary = Rotary;
}

}  // namespace
}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels::cpu {
HWY_EXPORT(Install);
void InstallFused(Backend& backend) { HWY_DYNAMIC_DISPATCH(Install)(backend); }
}  // namespace lockstep::kernels::cpu
#endif
