#include "core/random.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace lockstep {

// Leva's ratio of uniforms. The value is one division, so it does not depend on the C library.
double NormalAt(uint64_t key, uint64_t index) {
  for (uint64_t bits = FoldKey(key, index);; bits = FoldKey(bits, 0)) {
    const double u = (static_cast<double>(bits >> 32) + 0.5) * 0x1p-32;
    const double v = 1.7156 * ((static_cast<double>(bits & 0xffffffff) + 0.5) * 0x1p-32 - 0.5);
    const double x = u - 0.449871;
    const double y = std::abs(v) + 0.386595;
    const double q = x * x + y * (0.196 * y - 0.25472 * x);
    if (q < 0.27597 || (q <= 0.27846 && v * v <= -4 * u * u * std::log(u))) return v / u;
  }
}

// A Feistel network permutes the next power of four; a result past the end goes through it again.
int64_t PermuteIndex(uint64_t key, int64_t index, int64_t count) {
  const int half = std::max(2, (std::bit_width<uint64_t>(count - 1) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half) - 1;
  uint64_t value = index;
  do {
    for (int round = 0; round < 8; ++round) {
      const uint64_t right = value & mask;
      value = (right << half) | (((value >> half) ^ FoldKey(key + round, right)) & mask);
    }
  } while (value >= count);
  return static_cast<int64_t>(value);
}

}  // namespace lockstep
