// Vector loops, and f32 access to arrays of any float dtype. Included once for each target.
#if defined(LOCKSTEP_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_SIMD_INL_H_
#undef LOCKSTEP_SIMD_INL_H_
#else
#define LOCKSTEP_SIMD_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#include "hwy/highway.h"
#include "kernels/backend.h"
#include "kernels/cpu/loops.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
inline constexpr D kD;
inline constexpr int64_t kLanes = hn::MaxLanes(kD);

HWY_INLINE V Splat(float value) { return hn::Set(kD, value); }

// A vector's worth of positions in a row: whole, or the row's tail. A loop's body is written once
// for both, so a tail does the same arithmetic as the rest.
template <bool kWhole>
struct Block {
  int64_t at;
  size_t count;

  // Lanes past the end are zero.
  template <typename T>
  HWY_INLINE auto Load(const T* row) const {
    const hn::Rebind<T, D> d;
    return kWhole ? hn::LoadU(d, row + at) : hn::LoadN(d, row + at, count);
  }

  template <typename Vector, typename T>
  HWY_INLINE void Store(Vector v, T* row) const {
    const hn::Rebind<T, D> d;
    kWhole ? hn::StoreU(v, d, row + at) : hn::StoreN(v, d, row + at, count);
  }

  // `v`, with `outside` in the lanes past the end.
  HWY_INLINE V Or(V v, float outside) const {
    return kWhole ? v : hn::IfThenElse(hn::FirstN(kD, count), v, Splat(outside));
  }
};

template <typename Body>
HWY_INLINE void ForBlocks(int64_t n, const Body& body) {
  int64_t at = 0;
  for (; at + kLanes <= n; at += kLanes) body(Block<true>{at, kLanes});
  if (at < n) body(Block<false>{at, static_cast<size_t>(n - at)});
}

// Calls body(0) to body(kCount - 1). With constant indices, an array of vectors stays in registers.
template <int kCount, typename Body>
HWY_INLINE HWY_FLATTEN void Unrolled(const Body& body) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>)
      HWY_ATTR { (body(kIndex), ...); }(std::make_integer_sequence<int, kCount>());
}

// Folds the upper half of the slots into the lower, until one is left.
template <typename Fold, typename Vector, size_t kCount>
HWY_INLINE auto FoldSlots(const Vector (&slots)[kCount]) {
  using Tag = hn::DFromV<Vector>;
  if constexpr (kCount > 1) {
    Vector half[kCount / 2];
    Unrolled<kCount / 2>([&](int i)
                             HWY_ATTR { half[i] = Fold()(slots[i], slots[i + kCount / 2]); });
    return FoldSlots<Fold>(half);
  } else if constexpr (hn::MaxLanes(Tag()) > 1) {
    const hn::Half<Tag> d;
    const hn::Vec<hn::Half<Tag>> half[] = {
        Fold()(hn::LowerHalf(d, slots[0]), hn::UpperHalf(d, slots[0]))};
    return FoldSlots<Fold>(half);
  } else {
    return hn::GetLane(slots[0]);
  }
}

struct Plus {
  template <typename Vector>
  HWY_INLINE Vector operator()(Vector a, Vector b) const {
    return a + b;
  }
};

// Folds term(block) over a row, in an order that is the same at every vector width: element i joins
// slot i % kSlots. So padding that equals the identity changes no bit either. The slots are two
// chains of 16 lanes, which hides the latency of `Fold`.
template <typename Fold, typename Term>
HWY_INLINE HWY_FLATTEN float FoldBlocks(int64_t n, float identity, const Term& term) {
  constexpr int kSlots = 32;
  constexpr int kVectors = kSlots / kLanes;
  V slots[kVectors];
  Unrolled<kVectors>([&](int i) HWY_ATTR { slots[i] = Splat(identity); });
  int64_t at = 0;
  for (; at + kSlots <= n; at += kSlots) {
    Unrolled<kVectors>([&](int i) HWY_ATTR {
      slots[i] = Fold()(slots[i], term(Block<true>{at + i * kLanes, kLanes}));
    });
  }
  // From here the vectors take turns at the front. FoldSlots pairs the same slots after any turn.
  const auto push = [&](V next) HWY_ATTR {
    next = Fold()(slots[0], next);
    Unrolled<kVectors>([&](int i) HWY_ATTR { slots[i] = i + 1 < kVectors ? slots[i + 1] : next; });
  };
  for (; at + kLanes <= n; at += kLanes) push(term(Block<true>{at, kLanes}));
  if (at < n) {
    const Block<false> tail{at, static_cast<size_t>(n - at)};
    push(tail.Or(term(tail), identity));
  }
  return FoldSlots<Fold>(slots);
}

template <typename Term>
HWY_INLINE float SumBlocks(int64_t n, const Term& term) {
  return FoldBlocks<Plus>(n, 0, term);
}

// Without F16C, Highway's f16 conversions lose infinity and NaN, so the compiler's stand in.
inline constexpr bool kScalarF16 = HWY_TARGET == HWY_SSE2 || HWY_TARGET == HWY_EMU128;

// Widens n elements of a float array, from `offset` on.
inline void CopyToFloats(const Array& array, int64_t offset, int64_t n, float* to) {
  const auto copy = [&](const auto* from) HWY_ATTR {
    ForBlocks(n,
              [&](auto block) HWY_ATTR { block.Store(hn::PromoteTo(kD, block.Load(from)), to); });
  };
  if (array.dtype == DType::kF32) {
    const float* from = array.as<float>() + offset;
    ForBlocks(n, [&](auto block) HWY_ATTR { block.Store(block.Load(from), to); });
  } else if (array.dtype == DType::kF16 && kScalarF16) {
    std::copy_n(array.as<_Float16>() + offset, n, to);
  } else if (array.dtype == DType::kF16) {
    copy(array.as<hwy::float16_t>() + offset);
  } else {
    copy(array.as<hwy::bfloat16_t>() + offset);
  }
}

// The elements as f32: in place if they are, else widened into `scratch`.
HWY_INLINE const float* Read(const Array& array, int64_t offset, int64_t n, float* scratch) {
  if (array.dtype == DType::kF32) return array.as<float>() + offset;
  CopyToFloats(array, offset, n, scratch);
  return scratch;
}

// Where to compute elements that Write then stores.
HWY_INLINE float* Target(const Array& array, int64_t offset, float* scratch) {
  return array.dtype == DType::kF32 ? array.as<float>() + offset : scratch;
}

// Rounds to nearest, ties to even.
inline void Write(const float* from, int64_t n, const Array& array, int64_t offset) {
  if (array.dtype == DType::kF32) {
    float* to = array.as<float>() + offset;
    if (to != from) std::memcpy(to, from, n * sizeof(float));
  } else if (array.dtype == DType::kF16 && kScalarF16) {
    for (int64_t i = 0; i < n; ++i)
      array.as<_Float16>()[offset + i] = static_cast<_Float16>(from[i]);
  } else if (array.dtype == DType::kF16) {
    auto* to = array.as<hwy::float16_t>() + offset;
    ForBlocks(n, [&](auto block) HWY_ATTR {
      block.Store(hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), block.Load(from)), to);
    });
  } else {
    auto* to = array.as<hwy::bfloat16_t>() + offset;
    const hn::Repartition<hwy::bfloat16_t, D> both;
    for (; n >= 2 * kLanes; n -= 2 * kLanes, from += 2 * kLanes, to += 2 * kLanes) {
      hn::StoreU(hn::OrderedDemote2To(both, hn::LoadU(kD, from), hn::LoadU(kD, from + kLanes)),
                 both, to);
    }
    ForBlocks(n, [&](auto block) HWY_ATTR {
      block.Store(hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, D>(), block.Load(from)), to);
    });
  }
}

HWY_INLINE void AddRow(const float* row, int64_t n, float* sum) {
  ForBlocks(n, [&](auto block) HWY_ATTR { block.Store(block.Load(sum) + block.Load(row), sum); });
}

}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
