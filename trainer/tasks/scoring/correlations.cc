#include "trainer/tasks/scoring/correlations.h"

#include <algorithm>
#include <cmath>

namespace lockstep::trainer::metrics {
namespace {

template <typename Term>
double MeanOf(const Values& a, const Values& b, const Term& term) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += term(a[i], b[i]);
  return sum / static_cast<double>(a.size());
}

Values Ranks(const Values& values) {
  Values sorted = values;
  std::ranges::sort(sorted);
  Values ranks;
  for (const double value : values) {
    const auto equal = std::ranges::equal_range(sorted, value);
    ranks.push_back(
        static_cast<double>((equal.begin() - sorted.begin()) + (equal.end() - sorted.begin())) / 2);
  }
  return ranks;
}

bool IsConstant(const Values& values) {
  return std::ranges::adjacent_find(values, std::not_equal_to()) == values.end();
}

}  // namespace

double Accuracy(const Values& predicted, const Values& gold) {
  return MeanOf(predicted, gold, std::equal_to());
}

double F1(const Values& predicted, const Values& gold) {
  const double both = MeanOf(predicted, gold, std::multiplies());
  return both == 0 ? 0 : 2 * both / MeanOf(predicted, gold, std::plus());
}

double Pearson(const Values& predicted, const Values& gold) {
  if (IsConstant(predicted) || IsConstant(gold)) return 0;
  const auto covariance = [](const Values& a, const Values& b) {
    const double mean_a = MeanOf(a, b, [](double x, double) { return x; });
    const double mean_b = MeanOf(a, b, [](double, double y) { return y; });
    return MeanOf(a, b, [&](double x, double y) { return (x - mean_a) * (y - mean_b); });
  };
  return covariance(predicted, gold) /
         std::sqrt(covariance(predicted, predicted) * covariance(gold, gold));
}

double Spearman(const Values& predicted, const Values& gold) {
  return Pearson(Ranks(predicted), Ranks(gold));
}

double MeanSquaredError(const Values& predicted, const Values& gold) {
  return MeanOf(predicted, gold, [](double x, double y) { return (x - y) * (x - y); });
}

}  // namespace lockstep::trainer::metrics
