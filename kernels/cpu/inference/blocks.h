// Weights of 8 or 4 bits in blocks, and their products with f32 rows, for `compile --quantize`.
//
// A block is 32 values along the summed axis, with one scale. A product rounds its rows to such
// blocks of 8 bits too, sums each pair of blocks in integers, and adds those sums up in one chain
// of FMAs. Integer sums are exact, so every unit gives the same bits, whatever the other rows.
#pragma once

#include <cstdint>
#include <span>

#include "core/memory/buffer.h"
#include "kernels/backend.h"

namespace lockstep::kernels::cpu {

inline constexpr int64_t kBlockValues = 32;
inline constexpr int64_t kPanelOutputs = 16;
inline constexpr int64_t kCodeLine = 4 * kPanelOutputs;  // In bytes.

// Stored programs hold this layout. Outputs are filled up with zeros to an even count of panels,
// and inputs to whole blocks.
//
// A panel's block has 8 lines of 64 codes. Line s holds inputs 4s to 4s + 3 of each output in turn,
// as VNNI and AMX read them. At 4 bits, line s + 4 lies in the high halves of line s's bytes. A
// value is its code less `zero`, times the scale.
struct BlockShape {
  int64_t panels() const { return 2 * CeilDiv(outputs, 2 * kPanelOutputs); }
  int64_t blocks() const { return CeilDiv(inputs, kBlockValues); }
  int64_t block_bytes() const { return bits * kCodeLine; }
  int zero() const { return 1 << (bits - 1); }

  int64_t outputs;
  int64_t inputs;
  int64_t bits;  // 8 or 4.
};

struct BlockMatrix {
  BlockShape shape;
  uint8_t* codes;    // [panels, blocks, block_bytes]
  uint16_t* scales;  // bf16 [panels, blocks, kPanelOutputs]
};

// AVX2 is fastest with sums of 16 bits. It keeps two for a block: of the inputs 0, 1, 4, 5, ... and
// of the others. Scales are chosen so that either half has codes of at most this Euclidean length,
// and so by the Cauchy-Schwarz inequality, no sum is above 181^2 = 32761.
inline constexpr float kLongestHalf = 181;
// Rounding moves 16 codes by at most 2.
inline constexpr float kLongestUnroundedHalf = kLongestHalf - 2;

// No scale of 8 bits is smaller, so a value whose square underflows has the code zero.
inline constexpr float kLeastScale = 0x1p-60F;

// `weight` is [outputs, inputs] if `out_in`, and else its transpose. Throws if it is not finite.
void QuantizeBlocks(const float* weight, bool out_in, const BlockMatrix& to);

// Row i of `y` is the values of the output ids[i]. Throws if that is out of range.
void LookUpBlocks(const BlockMatrix& table, std::span<const int64_t> ids, float* y);

// One linear layer: y[rows, count] = x times the outputs from `first` on, plus their bias.
struct BlockLayer {
  BlockMatrix weight;
  const float* bias;  // May be null.
  int64_t first;      // A multiple of two panels.
  int64_t count;
  float* y;
};

// The layers have the same inputs and bits, so `x` [rows, inputs] is rounded once for all.
void MultiplyBlocks(const float* x, int64_t rows, std::span<const BlockLayer> layers);

}  // namespace lockstep::kernels::cpu
