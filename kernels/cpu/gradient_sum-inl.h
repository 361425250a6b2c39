// Adding to a summed gradient, and reading it as f32. Included once for each target.
#if defined(LOCKSTEP_GRADIENT_SUM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_GRADIENT_SUM_INL_H_
#undef LOCKSTEP_GRADIENT_SUM_INL_H_
#else
#define LOCKSTEP_GRADIENT_SUM_INL_H_
#endif

#include <atomic>
#include <cmath>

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
HWY_INLINE const float* ReadSum(const SummedGradient& gradient, int64_t offset, int64_t n,
                                float* scratch) {
  if (gradient.status.as<int64_t>()[SummedGradient::kCount] == 0) {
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

HWY_INLINE bool AllBelow(const float* in, int64_t n, float limit) {
  // As integers, the sizes of floats keep their order, and NaN is above them all.
  const hn::RebindToSigned<D> d;
  auto top = hn::Zero(d);
  ForBlocks(
      n, [&](auto block) HWY_ATTR { top = hn::Max(top, hn::BitCast(d, hn::Abs(block.Load(in)))); });
  return hn::AllTrue(d, top < hn::BitCast(d, Splat(limit)));
}

HWY_INLINE void AddFloats(const float* in, int64_t n, bool exact, bool first, float* sum) {
  ForBlocks(n, [&](auto block) HWY_ATTR {
    V term = block.Load(in);
    if (exact) term = hn::Round(term * Splat(kGridUnits)) * Splat(1 / kGridUnits);
    // Adding zero turns -0 into +0, as the integers do.
    block.Store(term + (first ? hn::Zero(kD) : block.Load(sum)), sum);
  });
}

// False if a sum overflowed, which takes more contributions than the limit was set for.
HWY_INLINE bool AddUnits(const float* in, int64_t n, bool first, int64_t* sum) {
  const WideD d;
  auto overflow = hn::Zero(d);
  ForHalfBlocks(n, [&](int64_t at, auto count) HWY_ATTR {
    const auto units = hn::Round(hn::LoadN(HalfD(), in + at, count) * hn::Set(HalfD(), kGridUnits));
    const auto term = hn::PromoteInRangeTo(d, units);
    const auto old = first ? hn::Zero(d) : hn::LoadN(d, sum + at, count);
    const auto total = old + term;
    overflow = hn::OrAnd(overflow, hn::Xor(total, old), hn::Xor(total, term));
    hn::StoreN(total, d, sum + at, count);
  });
  return hn::AllFalse(d, hn::IsNegative(overflow));
}

// One gradient on its way into a sum. Threads add its parts in any order.
class Addition {
 public:
  Addition(const Contribution& how, const SummedGradient& into)
      : how_(how),
        sum_(into.sum),
        status_(into.status.as<int64_t>()),
        first_(how.alone || status_[SummedGradient::kCount] == 0) {
    if (!how.alone && !how.more_parts) ++status_[SummedGradient::kCount];
  }

  // If so, the sum is undefined, and even the gradient's zeros must be added.
  bool first() const { return first_; }

  void Add(const float* values, int64_t n, int64_t offset) const {
    for (int64_t at = 0; at < n; at += kRun)
      AddRun(values + at, std::min(kRun, n - at), offset + at);
  }

 private:
  HWY_INLINE void AddRun(const float* in, int64_t n, int64_t offset) const {
    float unscaled[kRun];
    if (how_.loss_scale && *how_.loss_scale != 1) {
      const V factor = Splat(1 / *how_.loss_scale);
      ForBlocks(n, [&](auto block) HWY_ATTR { block.Store(block.Load(in) * factor, unscaled); });
      in = unscaled;
    }
    bool ok = AllBelow(in, n, how_.limit);
    if (ok && sum_.dtype == DType::kF32) {
      AddFloats(in, n, how_.exact, first_, sum_.as<float>() + offset);
    } else if (ok) {
      ok = AddUnits(in, n, first_, sum_.as<int64_t>() + offset);
    }
    if (ok) return;
    const bool overflow = how_.loss_scale && !AllBelow(in, n, HUGE_VALF);
    std::atomic_ref(status_[overflow ? SummedGradient::kOverflow : SummedGradient::kFault])
        .store(1);
  }

  const Contribution& how_;
  const Array& sum_;
  int64_t* const status_;
  const bool first_;
};

}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
