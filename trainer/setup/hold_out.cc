#include "trainer/setup/hold_out.h"

#include <algorithm>
#include <cmath>

#include "core/math/random.h"

namespace lockstep::trainer {

Dataset HoldOut(Dataset& training, const Task& task, double percentage) {
  std::map<int64_t, std::vector<int64_t>> strata;
  for (int64_t i = 0; i < training.size(); ++i) strata[task.Stratum(training[i])].push_back(i);
  // Training keeps a row of each class. Sets of several classes are too many for that.
  const int64_t kept = training[0].value.size() > 1 ? 0 : 1;
  std::vector<bool> is_held(training.size());
  double owed = 0;  // What rounding has left over, so that the total comes out right.
  for (const auto& [stratum, rows] : strata) {
    const int64_t size = std::ssize(rows);
    owed += static_cast<double>(size) * percentage / 100;
    const double share = std::floor(owed + 0.5);
    owed -= share;
    for (int64_t i = 0; i < std::min(static_cast<int64_t>(share), size - kept); ++i)
      is_held[rows[PermuteIndex(FoldKey(0, "validation"), i, size)]] = true;
  }
  const int64_t count = std::ranges::count(is_held, true);
  Require(count > 0 && count < training.size(), "--validation_split_percentage=", percentage,
          " holds out ", count, " of the ", training.size(),
          " examples; give another share, or more data");
  Dataset held = training.Subset([&](int64_t i) { return is_held[i]; });
  training = training.Subset([&](int64_t i) { return !is_held[i]; });
  return held;
}

}  // namespace lockstep::trainer
