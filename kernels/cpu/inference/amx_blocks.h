// Products of blocks on AMX. As in products/amx_unit.h, the loops are a template over the
// instructions, so that a test can run them on a scalar model.
#pragma once

#include "kernels/cpu/inference/block_unit.h"
#include "kernels/cpu/products/amx_unit.h"

namespace lockstep::kernels::cpu {

// Only for a CPU that has AmxUnit.
BlockUnit AmxBlockUnit();

namespace amx {

// The registers of `Tiles` are 16 rows of 32 bytes for A, and 8 rows of 64 for B.
template <Register kLeft, Register kRight, Register kA, typename Tiles>
void SumBlock(Tiles& tiles, const BlockTile& t, int64_t block, int32_t* sums) {
  const auto words = [](const void* at) { return static_cast<const float*>(at); };
  const uint8_t* const codes = t.b.codes + block * t.b.shape.block_bytes();
  tiles.template Load<kA>(words(t.a + block * TileSums::kRows), sizeof(RowBlock) / 4);
  tiles.template Load<kB0>(words(codes), kPanelOutputs);
  tiles.template Load<kB1>(words(codes + t.b.shape.blocks() * t.b.shape.block_bytes()),
                           kPanelOutputs);
  tiles.template Zero<kLeft>();
  tiles.template Zero<kRight>();
  tiles.template MultiplyBytes<kLeft, kA, kB0>();
  tiles.template MultiplyBytes<kRight, kA, kB1>();
  tiles.template Store<kLeft>(reinterpret_cast<float*>(sums), 2 * kPanelOutputs);
  tiles.template Store<kRight>(reinterpret_cast<float*>(sums + kPanelOutputs), 2 * kPanelOutputs);
}

template <typename Tiles>
void MultiplyBlockTile(const BlockTile& t) {
  Tiles tiles;
  TileSums sums;
  const int64_t blocks = t.b.shape.blocks();
  for (sums.first = 0; sums.first < blocks; sums.first += TileSums::kMostBlocks) {
    sums.count = std::min(TileSums::kMostBlocks, blocks - sums.first);
    // Tile registers are not renamed, so two sets take turns.
    for (int64_t i = 0; i < sums.count; ++i) {
      i % 2 == 0 ? SumBlock<kSum00, kSum01, kA0>(tiles, t, sums.first + i, sums.of[i][0])
                 : SumBlock<kSum10, kSum11, kA1>(tiles, t, sums.first + i, sums.of[i][0]);
    }
    AddTileSums(t, sums);
  }
}

template <typename Tiles>
constexpr BlockUnit BlockUnitOf() {
  return {.rows = TileSums::kRows,
          .has_halves = false,
          .takes_4_bits = false,
          .multiply = MultiplyBlockTile<Tiles>};
}

}  // namespace amx
}  // namespace lockstep::kernels::cpu
