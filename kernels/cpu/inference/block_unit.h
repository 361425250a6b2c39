// The units that multiply blocks of integers: AVX2's pairs of bytes, VNNI and AMX.
#pragma once

#include "kernels/cpu/inference/blocks.h"

namespace lockstep::kernels::cpu {

// A block of one row of a product's left operand.
struct RowBlock {
  int8_t codes[kBlockValues];
  float scale;

  // What a sum starts from, so that it takes the weights' zero off: that times minus the codes'
  // sum. A unit with two sums of 16 bits has one in each half.
  int32_t start;
};

// Some rows times two panels.
struct BlockTile {
  const RowBlock* a;  // [blocks, BlockUnit::rows]
  int64_t rows;
  BlockMatrix b;  // It begins with those panels.

  // What to fetch meanwhile: so many lines for each block from here on, and likewise a panel
  // further.
  const uint8_t* ahead;
  int64_t lines;

  const float* bias;  // For all 32 outputs. May be null.
  float* y;
  int64_t y_row;
};

struct BlockUnit {
  int64_t rows;  // Of a tile, at most.
  bool has_halves;
  bool takes_4_bits;
  void (*multiply)(const BlockTile& tile);
};

struct BlockUnits {
  BlockUnit few_rows;
  BlockUnit many_rows;
};

// For Highway's chosen target. Where that is AVX-512, it uses VNNI if the CPU has it.
BlockUnit VectorBlockUnit();

// AMX's sums for some of a tile's blocks, which vector instructions then scale and add up.
struct TileSums {
  static constexpr int64_t kRows = 16;
  static constexpr int64_t kMostBlocks = 8;

  alignas(64) int32_t of[kMostBlocks][kRows][2 * kPanelOutputs];
  int64_t first;
  int64_t count;
};
void AddTileSums(const BlockTile& tile, const TileSums& sums);

// Those of the current instruction set. A test may put a model of a unit in.
BlockUnits& CurrentBlockUnits();

}  // namespace lockstep::kernels::cpu
