// Counter-based random numbers: a value is a pure function of a key and a position, so there is
// no generator state to save or replay. Changing anything here changes trained weights.
#pragma once

#include <cstdint>
#include <string_view>

namespace lockstep {

// A new key from `key` and `value`. The mixing function is SplitMix64's.
constexpr uint64_t FoldKey(uint64_t key, uint64_t value) {
  const auto mix = [](uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  };
  return mix(key + mix((value + 1) * 0x9e3779b97f4a7c15));
}

constexpr uint64_t FoldKey(uint64_t key, std::string_view text) {
  for (const char c : text) key = FoldKey(key, static_cast<uint8_t>(c));
  return FoldKey(key, text.size());
}

// Dropout needs a number for each element, so the last step of its key, along a row, uses 32-bit
// arithmetic that SIMD units have.
inline constexpr uint32_t kRowFactor0 = 0xed5ad4bb;
inline constexpr uint32_t kRowFactor1 = 0xac4c1b51;
inline constexpr uint32_t kRowFactor2 = 0x31848bab;

constexpr uint32_t RowBits(uint64_t row_key, uint32_t column) {
  uint32_t x = (column + static_cast<uint32_t>(row_key)) * kRowFactor0;
  x = (x ^ (x >> 15) ^ static_cast<uint32_t>(row_key >> 32)) * kRowFactor1;
  return (x ^ (x >> 15)) * kRowFactor2;
}

// In [0, 1).
constexpr double UniformAt(uint64_t key, uint64_t index) {
  return static_cast<double>(FoldKey(key, index) >> 11) * 0x1p-53;
}

// Mean 0, standard deviation 1.
double NormalAt(uint64_t key, uint64_t index);

// Where `index` goes in a random order of [0, count). Takes no memory, whatever the count.
int64_t PermuteIndex(uint64_t key, int64_t index, int64_t count);

}  // namespace lockstep
