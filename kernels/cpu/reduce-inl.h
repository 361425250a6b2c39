// Sums down columns. Included once for each target.
#if defined(LOCKSTEP_REDUCE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_REDUCE_INL_H_
#undef LOCKSTEP_REDUCE_INL_H_
#else
#define LOCKSTEP_REDUCE_INL_H_
#endif

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {

// A sum down rows adds up constant bands of them first, so that its rounding error grows slowly and
// threads can read whole rows.
inline constexpr int64_t kBandRows = 64;

// Makes `y`, as [groups, columns], from `rows` terms for each element. fold(group, row, column, n,
// partial) folds n elements of a row into a band's partial result, and join(partial, n, total) that
// into the whole. n is at most kRun.
template <typename Fold, typename Join>
void FoldColumns(int64_t groups, int64_t rows, int64_t columns, float identity, const Array& y,
                 const Fold& fold, const Join& join) {
  const int64_t bands = CeilDiv(rows, kBandRows);
  const int64_t strips = CeilDiv(columns, kRun);
  const int64_t width = std::min(kRun, RoundUp(columns, kLanes));
  // Calls body(group, column, n) for strip i, of all groups' strips.
  const auto on_strip = [&](int64_t i, const auto& body) HWY_ATTR {
    body(i / strips, i % strips * kRun, std::min(kRun, columns - i % strips * kRun));
  };
  const auto fold_band = [&](int64_t strip, int64_t band, float* partial) HWY_ATTR {
    on_strip(strip, [&](int64_t group, int64_t column, int64_t n) HWY_ATTR {
      std::fill_n(partial, n, identity);
      for (int64_t row = band * kBandRows; row < std::min(rows, (band + 1) * kBandRows); ++row)
        fold(group, row, column, n, partial);
    });
  };
  const int64_t all = groups * strips;
  float* const partials = bands > 1 ? SharedMemory(bands * all * width) : nullptr;
  ParallelFor(partials ? bands * all : 0, kBandRows * width,
              [&](int64_t begin, int64_t end) HWY_ATTR {
                for (int64_t i = begin; i < end; ++i)
                  fold_band(i % all, i / all, partials + i * width);
              });
  ParallelFor(all, width * (partials ? bands : rows), [&](int64_t begin, int64_t end) HWY_ATTR {
    float total[kRun];
    for (int64_t i = begin; i < end; ++i) {
      on_strip(i, [&](int64_t group, int64_t column, int64_t n) HWY_ATTR {
        if (partials) {
          std::fill_n(total, n, identity);
          for (int64_t band = 0; band < bands; ++band)
            join(partials + (band * all + i) * width, n, total);
        } else {
          fold_band(i, 0, total);
        }

        Write(total, n, y, group * columns + column);
      });
    }
  });
}

}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
