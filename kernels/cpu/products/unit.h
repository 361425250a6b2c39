// The units that multiply matrices: vector FMAs, AVX512-BF16 and AMX. GEMM and attention pack their
// operands as the unit asks, and hand it blocks.
//
// In f32, an element of a product is one chain of FMAs. In bf16 every unit follows AMX's order, so
// all give the same bits. For each run of 32 along the summed axis, the even terms make one chain
// of FMAs from zero and the odd terms another; the two are added, and that joins the running total.
// Subnormal inputs and results count as zero, and a short run is filled up with zeros.
#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <utility>

#include "kernels/cpu/products/patch.h"

namespace lockstep::kernels::cpu {

inline constexpr int64_t kBf16Run = 32;

// How the elements along the summed axis become the 32-bit words that a unit reads. Words are held
// in arrays of float, whatever their bits mean. The numbers are places in a run, high half first.
enum class Packing : uint8_t {
  kFloats,      // Each element as f32, in order.
  kChains,      // Each as f32: 0, 2, ... 30, and then 1, 3, ... 31.
  kChainPairs,  // Two in a word: (0 2), (4 6), ... and then (1 3), (5 7), ...
  kPairs,       // Two in a word: (1 0), (3 2), ...
};

constexpr int64_t WordsFor(Packing packing, int64_t elements) {
  if (packing == Packing::kFloats) return elements;
  return RoundUp(elements, kBf16Run) / (packing == Packing::kChains ? 1 : 2);
}

// A bf16 unit may read and write whole squares of this size, past a block's last row and column.
inline constexpr int64_t kSquare = 16;

// Word w of row i is data[i * row + w * step].
struct Left {
  const float* data;
  int64_t row;
  int64_t step;
};

// In panels of `width` columns: word w of column j is data[j / width * panel + w * width + j %
// width]. It is readable up to a whole vector.
struct Right {
  const float* data;
  int64_t width;
  int64_t panel = 0;
};

// Several leaves (kernels/backend.h) in one product, for a unit with a `tree_depth`. The product's
// depth is then that of one leaf in one section, and the leaves of a section follow each other.
struct Tree {
  int leaves = 1;
  int sections = 1;
  int64_t a_section = 0;  // From one section to the next, in words.
  int64_t b_section = 0;
  bool joins_c = false;  // `c` has the sum of the leaves before, to which theirs is added.
};

// c = a b, or c += a b. An element's bits do not depend on where it lies in the block.
struct Product {
  Left a;
  Right b;
  int64_t rows;
  int64_t columns;
  int64_t depth;  // In words.
  float* c;
  int64_t c_row;
  bool adds = false;
  bool resumes = false;  // For the f32 unit: each chain goes on from `c`, which has whole vectors.
  const float* bias = nullptr;  // For the f32 unit: a row to add, unless `adds` holds.
  Tree tree;
};

// Makes `p` each of its tiles in turn, calls body(p), and then restores it. A panel holds whole
// tiles. A copy of `p` would be read in wide loads, which wait until the last tile's sums are
// stored.
template <typename Body>
[[gnu::always_inline]] inline void ForEachTile(Product& p, int64_t tile_rows, int64_t tile_columns,
                                               const Body& body) {
  auto changing = std::tie(p.a.data, p.b.data, p.c, p.bias, p.rows, p.columns);
  auto [a, b, c, bias, rows, columns] =
      std::make_tuple(p.a.data, p.b.data, p.c, p.bias, p.rows, p.columns);
  asm("" : "+r"(rows));  // Or it shares a load with `columns`.
  const float* panel = b;
  for (int64_t j = 0, within = 0; j < columns; j += tile_columns, within += tile_columns) {
    if (within == p.b.width) {
      panel += p.b.panel;
      within = 0;
    }
    for (int64_t i = 0; i < rows; i += tile_rows) {
      changing = std::tuple(a + i * p.a.row, panel + within, c + i * p.c_row + j,
                            bias ? bias + j : nullptr, std::min(tile_rows, rows - i),
                            std::min(tile_columns, columns - j));
      body(std::as_const(p));
    }
  }
  changing = std::tie(a, b, c, bias, rows, columns);
}

// What a unit fetches as it works. It advances each Prefetcher once in kFetchWords of a tile.
struct Ahead {
  const float* a = nullptr;  // The next block's left operand, with the same strides.
  Prefetcher b;
  Prefetcher c;
};

inline constexpr int64_t kFetchWords = 32;

// How GEMM cuts a product for a unit. Only f32's `depth` affects the bits.
struct Blocking {
  int64_t depth;       // Elements of the summed axis in one slice, at most.
  int64_t words;       // Of one packed block of the right operand, which stays in the second cache.
  int64_t least_rows;  // That repay the packing of such a block.
  int64_t tasks;       // For each thread, so that one on a slower core does fewer.
};

inline constexpr int kVectorTileRows = 6;

struct Unit {
  Packing packing;
  int64_t tile_rows;
  int64_t tile_columns;
  bool takes_any_step;  // Otherwise the left operand's is 1.
  Blocking blocking;
  void (*multiply)(Product& product, Ahead& ahead);  // Leaves the product as it was.
  int64_t tree_depth = 0;  // The most elements in a Tree, or zero if it takes none.
};

struct Units {
  Unit floats;  // For f32 and f16.
  Unit bf16;

  const Unit& For(DType dtype) const { return dtype == DType::kBF16 ? bf16 : floats; }
};

// Those of the current instruction set. A test may put a model of a unit in.
Units& CurrentUnits();

// For Highway's chosen target. `dot_products` asks for AVX512-BF16, where the target is AVX-512.
Units VectorUnits(bool dot_products);

}  // namespace lockstep::kernels::cpu
