// A sum of doubles with no rounding, and so no dependence on the order of its terms.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

#include "core/memory/accelerator.h"

namespace lockstep {

// Bin i holds a multiple of 2^(32 i - 1074), and the last bins count values that are not finite.
// Two sums merge by adding their bins. Holds 2^31 terms.
struct ExactSum {
  static constexpr int kFiniteBins = 66;
  static constexpr int kNan = kFiniteBins;
  static constexpr int kPlusInfinity = kNan + 1;
  static constexpr int kMinusInfinity = kNan + 2;
  static constexpr int kBins = kFiniteBins + 3;
  static constexpr int64_t kBinMask = 0xffffffff;

  // Calls add(bin, amount) for each bin that `term` changes.
  template <typename AddToBin>
  LOCKSTEP_HOST_DEVICE static void Split(double term, const AddToBin& add) {
    if (!std::isfinite(term))
      return add(std::isnan(term) ? kNan : (term > 0 ? kPlusInfinity : kMinusInfinity), 1);
    const auto bits = std::bit_cast<uint64_t>(term);
    int exponent = static_cast<int>(bits >> 52) & 0x7ff;
    __uint128_t mantissa = bits & ((uint64_t{1} << 52) - 1);
    if (exponent != 0) {
      mantissa |= uint64_t{1} << 52;
      --exponent;
    }
    mantissa <<= exponent % 32;
    for (int bin = exponent / 32; mantissa != 0; ++bin, mantissa >>= 32) {
      const auto part = static_cast<int64_t>(mantissa & kBinMask);
      add(bin, term < 0 ? -part : part);
    }
  }

  void Add(double term) {
    Split(term, [&](int bin, int64_t amount) { bins[bin] += amount; });
  }

  void Merge(const ExactSum& other) {
    for (int i = 0; i < kBins; ++i) bins[i] += other.bins[i];
  }

  // The sum, within one unit in the last place. A function of the exact sum alone.
  LOCKSTEP_HOST_DEVICE double Value() const {
    if (bins[kNan] != 0 || (bins[kPlusInfinity] != 0 && bins[kMinusInfinity] != 0)) return NAN;
    if (bins[kPlusInfinity] != 0) return HUGE_VAL;
    if (bins[kMinusInfinity] != 0) return -HUGE_VAL;
    int64_t carry = 0;
    for (int i = 0; i < kFiniteBins; ++i) carry = (bins[i] + carry) >> 32;
    const int sign = carry < 0 ? -1 : 1;
    // Carrying leaves each bin of the magnitude but the top one in [0, 2^32).
    double sum = 0;
    carry = 0;
    for (int i = 0; i < kFiniteBins; ++i) {
      const int64_t total = sign * bins[i] + carry;
      sum += std::ldexp(static_cast<double>(i + 1 < kFiniteBins ? total & kBinMask : total),
                        32 * i - 1074);
      carry = total >> 32;
    }
    return sign * sum;
  }

  std::array<int64_t, kBins> bins = {};
};

}  // namespace lockstep
