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

template <int kRows, int kVectors>
HWY_NOINLINE void MultiplyTile(const Product& p, int64_t columns) {
  V sums[kRows][kVectors];
  HWY_UNROLL(8)
  for (int i = 0; i < kRows; ++i) {
    HWY_UNROLL(4)
    for (int j = 0; j < kVectors; ++j) {
      sums[i][j] = hn::Zero(kD);
      __builtin_prefetch(p.c + i * p.c_row + (j + 1) * kLanes - 1, 1);
    }
  }
  // Two bases and one stride address six rows without spilling a register.
  const float* upper = p.a;
  const float* lower = p.a + 3 * p.a_row;
  const float* b = p.b;
  const int64_t a_row = p.a_row;
  const int64_t a_step = p.a_step;
  const int64_t b_row = p.b_row;
  HWY_UNROLL(4)
  for (int64_t k = p.depth; k > 0; --k) {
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

template <size_t... kIndex>
constexpr auto TileTable(std::index_sequence<kIndex...> /*indices*/) {
  return std::array{&MultiplyTile<kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
}

// At most kTileRows by kTileColumns.
HWY_INLINE void MultiplyTile(const Product& p, int64_t rows, int64_t columns) {
  static constexpr auto kTiles =
      TileTable(std::make_index_sequence<size_t{kTileRows} * kTileVectors>());
  kTiles[(rows - 1) * kTileVectors + (columns - 1) / kLanes](p, columns);
}

// to[k * to_row + i] = element (i, k) of the [rows, depth] matrix at `offset` in `from`, whose
// rows are `from_row` apart. Columns of `to` up to the next whole vector are zero.
inline void PackTransposed(const Array& from, int64_t offset, int64_t from_row, int64_t rows,
                           int64_t depth, float* to, int64_t to_row) {
  constexpr int64_t kPiece = 256;
  static constexpr float kZeros[kPiece] = {};
  const hn::Full128<float> d;
  for (int64_t i = 0; i < RoundUp(rows, kLanes); i += 4) {
    for (int64_t start = 0; start < depth; start += kPiece) {
      const int64_t n = std::min(kPiece, depth - start);
      float scratch[4][kPiece];
      const float* in[4];
      for (int r = 0; r < 4; ++r) {
        in[r] =
            i + r < rows ? Read(from, offset + (i + r) * from_row + start, n, scratch[r]) : kZeros;
      }
      float* out = to + start * to_row + i;
      int64_t k = 0;
      for (; k + 4 <= n; k += 4, out += 4 * to_row) {
        const auto r0 = hn::LoadU(d, in[0] + k);
        const auto r1 = hn::LoadU(d, in[1] + k);
        const auto r2 = hn::LoadU(d, in[2] + k);
        const auto r3 = hn::LoadU(d, in[3] + k);
        const auto low02 = hn::InterleaveLower(d, r0, r2);
        const auto low13 = hn::InterleaveLower(d, r1, r3);
        const auto high02 = hn::InterleaveUpper(d, r0, r2);
        const auto high13 = hn::InterleaveUpper(d, r1, r3);
        hn::StoreU(hn::InterleaveLower(d, low02, low13), d, out);
        hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, out + to_row);
        hn::StoreU(hn::InterleaveLower(d, high02, high13), d, out + 2 * to_row);
        hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, out + 3 * to_row);
      }
      for (; k < n; ++k, out += to_row) {
        for (int r = 0; r < 4; ++r) out[r] = in[r][k];
      }
    }
  }
}

}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
