// A sum of doubles with no rounding, and so no dependence on the order of its terms.
#pragma once

#include <array>
#include <cstdint>

namespace lockstep {

// Bin i holds a multiple of 2^(32 i - 1074), and the last bins count values that are not finite.
// Two sums merge by adding their bins. Holds 2^31 terms.
struct ExactSum {
  static constexpr int kFiniteBins = 66;
  static constexpr int kBins = kFiniteBins + 3;

  void Add(double term);
  void Merge(const ExactSum& other);

  // The sum, within one unit in the last place. A function of the exact sum alone.
  double Value() const;

  std::array<int64_t, kBins> bins = {};
};

}  // namespace lockstep
