// Reading a summed gradient as f32. Included once for each target.
#if defined(LOCKSTEP_GRADIENT_SUM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_GRADIENT_SUM_INL_H_
#undef LOCKSTEP_GRADIENT_SUM_INL_H_
#else
#define LOCKSTEP_GRADIENT_SUM_INL_H_
#endif

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {

inline constexpr float kGridUnits = static_cast<float>(int64_t{1} << kGridBits);

// Half as many lanes, for work in 64 bits.
using HalfD = hn::Half<D>;
using WideD = hn::Rebind<int64_t, HalfD>;
inline constexpr int64_t kHalfLanes = kLanes / 2;

// Calls body(at, count) for each half vector. `count` is a constant but for the tail.
template <typename Body>
HWY_INLINE void ForHalfBlocks(int64_t n, const Body& body) {
  int64_t at = 0;
  for (; at + kHalfLanes <= n; at += kHalfLanes)
    body(at, std::integral_constant<size_t, kHalfLanes>());
  if (at < n) body(at, static_cast<size_t>(n - at));
}

// An i64 sum is rounded once, to nearest. So is an f32 sum of two terms on the grid, which is why
// the two give the same bits.
HWY_INLINE const float* ReadSum(const GradientSum& gradient, int64_t offset, int64_t n,
                                float* scratch) {
  if (gradient.status.as<int64_t>()[GradientSum::kCount] == 0) {
    std::fill_n(scratch, n, 0.0F);
    return scratch;
  }
  if (gradient.sum.dtype == DType::kF32) return gradient.sum.as<float>() + offset;
  const int64_t* units = gradient.sum.as<int64_t>() + offset;
  ForHalfBlocks(n, [&](int64_t at, auto count) HWY_ATTR {
    const auto sum = hn::DemoteTo(HalfD(), hn::LoadN(WideD(), units + at, count));
    hn::StoreN(sum * hn::Set(HalfD(), 1 / kGridUnits), HalfD(), scratch + at, count);
  });
  return scratch;
}

}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
