// The register tile that GEMM and attention are made of. Included once for each target.
#if defined(LOCKSTEP_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_TILE_INL_H_
#undef LOCKSTEP_TILE_INL_H_
#else
#define LOCKSTEP_TILE_INL_H_
#endif

#include <array>
#include <utility>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {

inline constexpr int kTileRows = 6;
inline constexpr int kTileVectors = HWY_REGISTERS >= 32 ? 4 : 2;
inline constexpr int64_t kTileColumns = kTileVectors * kLanes;

// c = a b + addend. Each element is one chain of multiply-adds along `depth`, whatever tile it
// falls in. Rows of b are readable up to a whole vector.
struct Product {
  const float* a;
  int64_t a_row;  // a(i, k) is a[i * a_row + k * a_step].
  int64_t a_step;
  const float* b;
  int64_t b_row;
  int64_t depth;
  float* c;
  int64_t c_row;
  const float* addend = nullptr;  // May be c.
  int64_t addend_row = 0;
};

// A tile calls its `Meanwhile` once in so many steps, with the count of steps done.
inline constexpr int64_t kTileSteps = 32;

template <int kRows, int kVectors, typename Meanwhile>
HWY_NOINLINE void MultiplyTile(const Product& p, int64_t columns, Meanwhile& meanwhile) {
  V sums[kRows][kVectors];
  HWY_UNROLL(8)
  for (int i = 0; i < kRows; ++i) {
    HWY_UNROLL(4)
    for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::Zero(kD);
  }
  // Two bases and one stride address six rows without spilling a register.
  const float* upper = p.a;
  const float* lower = p.a + 3 * p.a_row;
  const float* b = p.b;
  const int64_t a_row = p.a_row;
  const int64_t a_step = p.a_step;
  const int64_t b_row = p.b_row;
  for (int64_t done = 0; done < p.depth; done += kTileSteps) {
    meanwhile(done);
    HWY_UNROLL(4)
    for (int64_t k = std::min(kTileSteps, p.depth - done); k > 0; --k) {
      V row[kVectors];
      HWY_UNROLL(4)
      for (int j = 0; j < kVectors; ++j) row[j] = hn::LoadU(kD, b + j * kLanes);
      HWY_UNROLL(8)
      for (int i = 0; i < kRows; ++i) {
        const V a = Splat((i < 3 ? upper : lower)[i % 3 * a_row]);
        HWY_UNROLL(4)
        for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::MulAdd(a, row[j], sums[i][j]);
      }
      upper += a_step;
      lower += a_step;
      b += b_row;
    }
  }
  float* c = p.c;
  const float* addend = p.addend;
  const auto finish = [&](auto block, int i, V sum) HWY_ATTR {
    block.Store(addend ? sum + block.Load(addend + i * p.addend_row) : sum, c + i * p.c_row);
  };
  const size_t last = columns - (kVectors - 1) * kLanes;
  HWY_UNROLL(8)
  for (int i = 0; i < kRows; ++i) {
    HWY_UNROLL(4)
    for (int j = 0; j < kVectors; ++j) {
      if (j + 1 < kVectors || last == kLanes) {
        finish(Block<true>{j * kLanes, kLanes}, i, sums[i][j]);
      } else {
        finish(Block<false>{j * kLanes, last}, i, sums[i][j]);
      }
    }
  }
}

template <typename Meanwhile, size_t... kIndex>
constexpr auto TileTable(std::index_sequence<kIndex...> /*indices*/) {
  return std::array{
      &MultiplyTile<kIndex / kTileVectors + 1, kIndex % kTileVectors + 1, Meanwhile>...};
}

// At most kTileRows by kTileColumns.
template <typename Meanwhile>
HWY_INLINE void MultiplyTile(const Product& p, int64_t rows, int64_t columns,
                             Meanwhile& meanwhile) {
  static constexpr auto kTiles =
      TileTable<Meanwhile>(std::make_index_sequence<size_t{kTileRows} * kTileVectors>());
  kTiles[(rows - 1) * kTileVectors + (columns - 1) / kLanes](p, columns, meanwhile);
}

}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
