#include "core/math/random.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/math/portable_math.h"

namespace lockstep {

namespace {

double Bell(double x) { return portable::Exp(-x * x / 2); }

// Marsaglia and Tsang's ziggurat: layers of equal area under the bell, the lowest with its tail.
struct Ziggurat {
  static constexpr int kLayers = 256;
  static constexpr double kTail = 3.6541528853610088;
  static constexpr double kArea = 0.00492867323399;

  Ziggurat() {
    widths[0] = static_cast<float>(kArea / Bell(kTail));
    double x = kTail;
    for (int i = 1; i < kLayers; ++i) {
      widths[i] = static_cast<float>(x);
      x = std::sqrt(-2 * portable::Log(std::min(1.0, kArea / x + Bell(x))));
    }
  }

  float widths[kLayers + 1] = {};
};

float Tail(uint64_t key) {
  for (uint64_t i = 1;; i += 2) {
    const double beyond = -portable::Log(1 - UniformAt(key, i)) / Ziggurat::kTail;
    if (beyond * beyond < -2 * portable::Log(1 - UniformAt(key, i + 1)))
      return static_cast<float>(Ziggurat::kTail + beyond);
  }
}

}  // namespace

double NormalAt(uint64_t key, uint64_t index) {
  static const Ziggurat ziggurat;
  for (uint64_t bits = FoldKey(key, index);; bits = FoldKey(bits, 0)) {
    const float* width = ziggurat.widths + bits % Ziggurat::kLayers;
    const double x = static_cast<double>(static_cast<int64_t>(bits) >> 11) * 0x1p-52 * width[0];
    if (std::abs(x) < width[1]) return x;
    if (width == ziggurat.widths) return std::copysign(Tail(bits), x);
    if (std::lerp(Bell(width[0]), Bell(width[1]), UniformAt(bits, 1)) < Bell(x)) return x;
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
