// Sums and maxima down columns, in a tree of constant shape.
#pragma once

#include <cmath>

#include "kernels/cuda/arrays.cuh"

namespace lockstep::kernels::cuda {

__device__ inline float IdentityOf(Reduction kind) {
  return kind == Reduction::kSum ? 0 : -INFINITY;
}

__device__ inline float Fold(Reduction kind, float a, float b) {
  return kind == Reduction::kSum ? a + b : (a > b || std::isnan(a) ? a : b);
}

// A thread folds so many rows, one after the other. The bands' results are then folded.
inline constexpr int64_t kBand = 32;

// Folds f32 [groups, bands, columns] into `y`. If `last` is given, that takes the last group.
void FoldBands(Reduction kind, const Array& partials, const Array& y, const Array& last = {});

// Makes `y`, as [groups, columns], from `rows` terms for each element. term(group, row, column, n)
// gives a pack of them.
template <typename Term>
void FoldColumns(Reduction kind, int64_t groups, int64_t rows, int64_t columns, const Array& y,
                 const Term& term) {
  const int64_t bands = std::max<int64_t>(1, CeilDiv(rows, kBand));
  const Scratch partials(DType::kF32, {groups, bands > 1 ? bands : 0, columns});
  const Data out(bands > 1 ? partials : y);
  ForPacks(groups * bands, columns, [=] __device__(int64_t band, int64_t column, int n) {
    const int64_t first = band % bands * kBand;
    const int64_t end = first + kBand < rows ? first + kBand : rows;
    Pack total = MakePack([&](int) { return IdentityOf(kind); });
#pragma unroll 4
    for (int64_t row = first; row < end; ++row) {
      const Pack next = term(band / bands, row, column, n);
      total = MakePack([&](int i) { return Fold(kind, total[i], next[i]); });
    }
    out.Store(total, band * columns + column, n);
  });
  if (bands > 1) FoldBands(kind, partials, y);
}

}  // namespace lockstep::kernels::cuda
