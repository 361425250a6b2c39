// bf16 products on Intel's AMX, which has eight tile registers of 16 rows by 16 words.
//
// The loops are a template over the instructions, so that a test can run them on a scalar model.
#pragma once

#include <optional>

#include "kernels/cpu/products/unit.h"

namespace lockstep::kernels::cpu {

// Nothing if the CPU lacks AMX, or Linux does not let the process use it.
std::optional<Unit> AmxUnit();

namespace amx {

// Four registers hold a square of 32 by 32 sums. Each load of an operand then serves two products.
enum Register : uint8_t { kSum00, kSum01, kSum10, kSum11, kA0, kA1, kB0, kB1 };

inline constexpr int64_t kSide = 2 * kSquare;

// `Tiles` has the instructions. Strides are in words.
template <typename Tiles>
void MultiplyTile(Tiles& tiles, const Product& p, Prefetcher& next_a, Ahead& ahead) {
  const bool tall = p.rows > kSquare;
  const bool wide = p.columns > kSquare;
  const auto for_sums = [&](const auto& body) {
    body.template operator()<kSum00>(p.c);
    if (wide) body.template operator()<kSum01>(p.c + kSquare);
    if (tall) body.template operator()<kSum10>(p.c + kSquare * p.c_row);
    if (tall && wide) body.template operator()<kSum11>(p.c + kSquare * p.c_row + kSquare);
  };
  for_sums([&]<Register kSum>(float* c) {
    p.adds ? tiles.template Load<kSum>(c, p.c_row) : tiles.template Zero<kSum>();
  });
  const Left a = p.a;
  const Right b = p.b;
  for (int64_t word = 0, depth = p.depth; word < depth; word += kSquare) {
    tiles.template Load<kA0>(a.data + word, a.row);
    tiles.template Stream<kB0>(b.data + word * b.width, b.width);
    tiles.template Multiply<kSum00, kA0, kB0>();
    if (wide) {
      tiles.template Stream<kB1>(b.data + word * b.width + kSquare, b.width);
      tiles.template Multiply<kSum01, kA0, kB1>();
    }
    if (tall) {
      tiles.template Load<kA1>(a.data + kSquare * a.row + word, a.row);
      tiles.template Multiply<kSum10, kA1, kB0>();
      if (wide) tiles.template Multiply<kSum11, kA1, kB1>();
    }
    next_a.Advance();
    word % kFetchWords == 0 ? ahead.b.Advance() : ahead.c.Advance();
  }
  for_sums([&]<Register kSum>(float* c) { tiles.template Store<kSum>(c, p.c_row); });
}

template <typename Tiles>
void MultiplyBlock(Product& block, Ahead& ahead) {
  Tiles tiles;
  const Array next{const_cast<float*>(ahead.a)};
  Prefetcher next_a({&next, 0, block.a.row, next ? kSide : 0, block.depth},
                    CeilDiv(block.columns, kSide) * block.depth / kSquare);
  ForEachTile(block, kSide, kSide,
              [&](const Product& tile) { MultiplyTile(tiles, tile, next_a, ahead); });
}

// A slice of the left operand's 32 rows is at most the first cache's 48 KiB, and the right operand
// streams past it. The unit is so fast that packing counts, so tasks are few and tall.
template <typename Tiles>
constexpr Unit UnitOf() {
  return {.packing = Packing::kPairs,
          .tile_rows = kSide,
          .tile_columns = kSide,
          .takes_any_step = false,
          .blocking = {.depth = 768, .words = 96 << 10, .least_rows = 1024, .tasks = 2},
          .multiply = MultiplyBlock<Tiles>};
}

}  // namespace amx
}  // namespace lockstep::kernels::cpu
