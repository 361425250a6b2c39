// How tensor cores add, after Fasi and others, "Numerical behavior of NVIDIA tensor cores" (2021):
// products are exact, but the terms of a sum and its result are cut off, and not rounded.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>

namespace lockstep::harness {

inline float TruncatedSum(float start, std::span<const double> products) {
  double largest = std::abs(start);
  double sum = start;
  for (const double product : products) {
    largest = std::max(largest, std::abs(product));
    sum += product;
  }
  if (!std::isfinite(sum) || largest == 0) return static_cast<float>(sum);
  // Each term keeps one bit more than the largest has in fp32.
  const double unit = std::bit_cast<double>(std::bit_cast<uint64_t>(largest) >> 52 << 52) * 0x1p-24;
  const double inverse = 1 / unit;
  auto units = static_cast<int64_t>(start * inverse);
  for (const double product : products) units += static_cast<int64_t>(product * inverse);
  const auto bits = std::bit_cast<uint64_t>(static_cast<double>(units) * unit);
  return static_cast<float>(std::bit_cast<double>(bits >> 29 << 29));
}

}  // namespace lockstep::harness
