// The exponential and the activations built on it. Included once for each target.
#if defined(LOCKSTEP_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_MATH_INL_H_
#undef LOCKSTEP_MATH_INL_H_
#else
#define LOCKSTEP_MATH_INL_H_
#endif

#include <cmath>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {

// e^x for x <= 88, within 2 units in the last place. Gives zero below e^-87, where the result
// would be subnormal and slow. NaN stays NaN.
HWY_INLINE V BoundedExp(V x) {
  const hn::RebindToUnsigned<D> bits;
  // Adding this leaves round(x / ln 2) + 127 in the low bits: the exponent field of a power of 2.
  const V magic = Splat(0x1.8p23F + 127);
  const V shifted = hn::MulAdd(x, Splat(1.44269504F), magic);
  const V n = shifted - magic;
  V r = hn::NegMulAdd(n, Splat(0.693145752F), x);  // ln 2, in two parts.
  r = hn::NegMulAdd(n, Splat(1.42860677e-6F), r);
  V p = hn::MulAdd(r, Splat(1.38368e-3F), Splat(8.37482e-3F));
  p = hn::MulAdd(p, r, Splat(4.166823e-2F));
  p = hn::MulAdd(p, r, Splat(0.1666642F));
  p = hn::MulAdd(p, r, Splat(0.49999992F));
  p = hn::MulAdd(p, r, Splat(1));
  p = hn::MulAdd(p, r, Splat(1));
  const V power = hn::BitCast(kD, hn::ShiftLeft<23>(hn::BitCast(bits, shifted)));
  return hn::IfThenZeroElse(x < Splat(-87), p * power);
}

HWY_INLINE V Sigmoid(V x) {
  const V e = BoundedExp(hn::Neg(hn::Abs(x)));
  return hn::IfNegativeThenElse(x, e, Splat(1)) / (Splat(1) + e);
}

// The normal distribution at x, by Abramowitz and Stegun's 26.2.17 (error below 7.5e-8).
struct NormalCurve {
  V density;
  V cumulative;
};

HWY_INLINE NormalCurve NormalCurveAt(V x) {
  const V density = BoundedExp(x * x * Splat(-0.5F)) * Splat(0.39894228F);
  const V t = Splat(1) / hn::MulAdd(hn::Abs(x), Splat(0.2316419F), Splat(1));
  V p = hn::MulAdd(t, Splat(1.330274429F), Splat(-1.821255978F));
  p = hn::MulAdd(p, t, Splat(1.781477937F));
  p = hn::MulAdd(p, t, Splat(-0.356563782F));
  p = hn::MulAdd(p, t, Splat(0.319381530F));
  const V tail = p * t * density;
  return {density, hn::IfNegativeThenElse(x, tail, Splat(1) - tail)};
}

// GELU's tanh form is x * sigmoid(x * (kGeluLinear + kGeluCubic * x^2)).
inline constexpr float kGeluLinear = 1.5957691216F;
inline constexpr float kGeluCubic = 0.0713548163F;

HWY_INLINE V GeluGate(V x) {
  return Sigmoid(x * hn::MulAdd(x * x, Splat(kGeluCubic), Splat(kGeluLinear)));
}

// Each has the activation's value, and `dy` times its derivative.
struct Relu {
  static HWY_INLINE V Value(V x) { return hn::IfThenZeroElse(x <= Splat(0), x); }
  static HWY_INLINE V Grad(V dy, V x) { return hn::IfThenZeroElse(x <= Splat(0), dy); }
};

struct Gelu {
  static HWY_INLINE V Value(V x) { return x * NormalCurveAt(x).cumulative; }
  static HWY_INLINE V Grad(V dy, V x) {
    const NormalCurve curve = NormalCurveAt(x);
    return dy * hn::MulAdd(x, curve.density, curve.cumulative);
  }
};

struct GeluTanh {
  static HWY_INLINE V Value(V x) { return x * GeluGate(x); }
  static HWY_INLINE V Grad(V dy, V x) {
    const V gate = GeluGate(x);
    const V slope = hn::MulAdd(x * x, Splat(3 * kGeluCubic), Splat(kGeluLinear));
    return dy * hn::MulAdd(x * hn::NegMulAdd(gate, gate, gate), slope, gate);
  }
};

struct Silu {
  static HWY_INLINE V Value(V x) { return x * Sigmoid(x); }
  static HWY_INLINE V Grad(V dy, V x) {
    const V gate = Sigmoid(x);
    return dy * hn::MulAdd(x, hn::NegMulAdd(gate, gate, gate), gate);
  }
};

struct Larger {
  template <typename Vector>
  HWY_INLINE Vector operator()(Vector a, Vector b) const {
    return hn::Max(a, b);
  }
};

// What to subtract from a row before BoundedExp: its maximum, or zero if all is -infinity.
HWY_INLINE float SoftmaxShift(const float* row, int64_t n) {
  const float top =
      FoldBlocks<Larger>(n, -INFINITY, [&](auto block) HWY_ATTR { return block.Load(row); });
  return top == -INFINITY ? 0 : top;
}

// A probability is e^(x - shift) * scale.
struct SoftmaxStats {
  float shift;
  float scale;
};

// `from` and `to` may be one row.
HWY_INLINE SoftmaxStats SoftmaxRow(const float* from, int64_t n, float* to) {
  const float shift = SoftmaxShift(from, n);
  const float sum = SumBlocks(n, [&](auto block) HWY_ATTR {
    const V e = BoundedExp(block.Load(from) - Splat(shift));
    block.Store(e, to);
    return e;
  });
  const float scale = sum == 0 ? 0 : 1 / sum;
  ForBlocks(n, [&](auto block) HWY_ATTR { block.Store(block.Load(to) * Splat(scale), to); });
  return {shift, scale};
}

}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
