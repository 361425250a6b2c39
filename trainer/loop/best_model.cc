#include "trainer/loop/best_model.h"

#include "absl/strings/str_join.h"
#include "core/error.h"

namespace lockstep::trainer {

double BestModel::MetricIn(const Json& metrics) const {
  const auto name = [](std::string* out, const auto& metric) { *out += metric.first; };
  Require(metrics.Has(flags_.metric_for_best_model), "--metric_for_best_model: there is no ",
          flags_.metric_for_best_model, "; this task has ",
          absl::StrJoin(metrics.AsObject(), ", ", name));
  return metrics[flags_.metric_for_best_model].AsDouble();
}

void BestModel::Consider(const Evaluation& evaluation) {
  const double value = MetricIn(evaluation.metrics);
  const double gain = flags_.greater_is_better ? value - value_ : value_ - value;
  const bool is_first = best_.step == 0;
  misses_ = is_first || gain > flags_.early_stopping_threshold ? 0 : misses_ + 1;
  if (is_first || gain > 0) {
    best_ = evaluation;
    value_ = value;
  }
}

bool BestModel::IsOutOfPatience() const {
  return flags_.early_stopping_patience > 0 && misses_ >= flags_.early_stopping_patience;
}

void BestModel::Save(Json& state) const {
  state.Set("best_step", best_.step);
  state.Set("best_value", value_);
  if (best_.step == 0) return;
  state.Set("best_metrics", best_.metrics);
  state.Set("best_report", best_.report);
  state.Set("evaluations_since_gain", misses_);
}

void BestModel::Restore(const Json& state) {
  best_ = {state.Int("best_step", 0), state["best_metrics"], state.String("best_report", "")};
  value_ = state.Double("best_value", 0);
  misses_ = state.Int("evaluations_since_gain", 0);
}

}  // namespace lockstep::trainer
