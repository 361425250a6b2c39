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

// Calls body(group, column, n) on strips of at most kRun columns, each of whole cache lines.
template <typename Body>
void ParallelStrips(int64_t groups, int64_t columns, int64_t rows, const Body& body) {
  constexpr int64_t kLine = 16;
  const int64_t lines = CeilDiv(columns, kLine);
  ParallelFor(groups * lines, kLine * rows, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t line = begin % lines;
      const int64_t count = std::min({end - begin, lines - line, kRun / kLine});
      body(begin / lines, line * kLine, std::min(count * kLine, columns - line * kLine));
      begin += count;
    }
  });
}

// Sets `sum` to what add(row, partial) adds over all rows. Rows go in constant groups, so that
// the rounding error grows slowly.
template <typename Add>
HWY_INLINE void SumRows(int64_t rows, int64_t n, float* sum, const Add& add) {
  constexpr int64_t kGroup = 64;
  float partial[kRun];
  std::fill_n(sum, n, 0.0F);
  for (int64_t first = 0; first < rows; first += kGroup) {
    std::fill_n(partial, n, 0.0F);
    for (int64_t row = first; row < std::min(rows, first + kGroup); ++row) add(row, partial);
    AddRow(partial, n, sum);
  }
}

}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
