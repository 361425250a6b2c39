// Scalar models of AMX and AVX512-BF16, written from Intel's manual, for tests on any CPU.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "kernels/cpu/inference/amx_blocks.h"
#include "kernels/cpu/products/amx_unit.h"
#include "kernels/cpu/products/flush_subnormals.h"

namespace lockstep::kernels::cpu {

inline float HighHalf(float word) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(word) & 0xffff0000);
}
inline float LowHalf(float word) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(word) << 16);
}

// AMX's registers and instructions, on which the real loops run.
class TileModel {
 public:
  template <int kTile>
  void Zero() {
    std::memset(tiles_[kTile], 0, sizeof(Tile));
  }

  template <int kTile>
  void Load(const float* from, int64_t row) {
    for (int i = 0; i < 16; ++i) std::memcpy(tiles_[kTile][i], from + i * row, 64);
  }

  template <int kTile>
  void Stream(const float* from, int64_t row) {
    Load<kTile>(from, row);
  }

  template <int kTile>
  void Store(float* to, int64_t row) {
    for (int i = 0; i < 16; ++i) std::memcpy(to + i * row, tiles_[kTile][i], 64);
  }

  // tdpbf16ps
  template <int kSum, int kA, int kB>
  void Multiply() {
    for (int m = 0; m < 16; ++m) {
      for (int n = 0; n < 16; ++n) {
        float even = 0;
        float odd = 0;
        for (int k = 0; k < 16; ++k) {
          even = std::fma(LowHalf(tiles_[kA][m][k]), LowHalf(tiles_[kB][k][n]), even);
          odd = std::fma(HighHalf(tiles_[kA][m][k]), HighHalf(tiles_[kB][k][n]), odd);
        }
        tiles_[kSum][m][n] += even + odd;
      }
    }
  }

 private:
  using Tile = float[16][16];

  const FlushSubnormals flush_;
  Tile tiles_[8];
};

inline Unit AmxModel() { return amx::UnitOf<TileModel>(); }

// The same registers, in the shapes that products of blocks give them.
class ByteTileModel {
 public:
  template <int kTile>
  void Zero() {
    std::memset(tiles_[kTile], 0, sizeof(tiles_[kTile]));
  }

  template <int kTile>
  void Load(const float* from, int64_t row) {
    for (int i = 0; i < (kTile >= amx::kB0 ? 8 : 16); ++i)
      std::memcpy(tiles_[kTile][i], from + i * row,
                  kTile == amx::kA0 || kTile == amx::kA1 ? 32 : 64);
  }

  template <int kTile>
  void Store(float* to, int64_t row) {
    for (int i = 0; i < 16; ++i) std::memcpy(to + i * row, tiles_[kTile][i], 64);
  }

  // tdpbsud
  template <int kSum, int kA, int kB>
  void MultiplyBytes() {
    for (int m = 0; m < 16; ++m) {
      for (int n = 0; n < 16; ++n) {
        for (int k = 0; k < 32; ++k) {
          const int shift = k % 4 * 8;
          tiles_[kSum][m][n] += static_cast<int8_t>(tiles_[kA][m][k / 4] >> shift) *
                                static_cast<uint8_t>(tiles_[kB][k / 4][n] >> shift);
        }
      }
    }
  }

 private:
  int32_t tiles_[8][16][16];
};

inline BlockUnit AmxBlockModel() { return amx::BlockUnitOf<ByteTileModel>(); }

// Reads the packed words as vdpbf16ps does. The real loops are those of the FMA unit.
inline void MultiplyByDotProducts(Product& block, Ahead& /*ahead*/) {
  const FlushSubnormals flush;
  ForEachTile(block, 1, 1, [](const Product& p) {
    if (!p.adds) *p.c = 0;
    for (int64_t run = 0; run < p.depth; run += 16) {
      float chains[2] = {};
      for (int64_t word = run; word < run + 16; ++word) {
        const float a = p.a.data[word * p.a.step];
        const float b = p.b.data[word * p.b.width];
        float& chain = chains[word / 8 % 2];
        chain = std::fma(LowHalf(a), LowHalf(b), std::fma(HighHalf(a), HighHalf(b), chain));
      }
      *p.c += chains[0] + chains[1];
    }
  });
}

inline Unit DotProductModel() {
  return {Packing::kChainPairs,     kVectorTileRows,      64, true,
          {1024, 64 << 10, 256, 8}, MultiplyByDotProducts};
}

}  // namespace lockstep::kernels::cpu
