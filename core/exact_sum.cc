#include "core/exact_sum.h"

#include <bit>
#include <cmath>
#include <limits>

namespace lockstep {
namespace {

constexpr int kNan = ExactSum::kFiniteBins;
constexpr int kPlusInfinity = kNan + 1;
constexpr int kMinusInfinity = kNan + 2;
constexpr int64_t kBinMask = 0xffffffff;

using Bins = std::array<int64_t, ExactSum::kBins>;

// Leaves each finite bin but the top one, which keeps the sign, in [0, 2^32).
Bins Carry(Bins bins, int sign) {
  int64_t carry = 0;
  for (int i = 0; i < ExactSum::kFiniteBins; ++i) {
    const int64_t total = sign * bins[i] + carry;
    bins[i] = i + 1 < ExactSum::kFiniteBins ? total & kBinMask : total;
    carry = total >> 32;
  }
  return bins;
}

}  // namespace

void ExactSum::Add(double term) {
  if (!std::isfinite(term)) {
    ++bins[std::isnan(term) ? kNan : (term > 0 ? kPlusInfinity : kMinusInfinity)];
    return;
  }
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
    bins[bin] += term < 0 ? -part : part;
  }
}

void ExactSum::Merge(const ExactSum& other) {
  for (int i = 0; i < kBins; ++i) bins[i] += other.bins[i];
}

double ExactSum::Value() const {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (bins[kNan] != 0 || (bins[kPlusInfinity] != 0 && bins[kMinusInfinity] != 0)) {
    return std::numeric_limits<double>::quiet_NaN();
  }
  if (bins[kPlusInfinity] != 0) return kInfinity;
  if (bins[kMinusInfinity] != 0) return -kInfinity;
  const int sign = Carry(bins, 1)[kFiniteBins - 1] < 0 ? -1 : 1;
  const Bins magnitude = Carry(bins, sign);
  double sum = 0;
  for (int i = 0; i < kFiniteBins; ++i) {
    sum += std::ldexp(static_cast<double>(magnitude[i]), 32 * i - 1074);
  }
  return sign * sum;
}

}  // namespace lockstep
