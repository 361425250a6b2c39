// The best evaluation so far, by --metric_for_best_model, and early stopping.
#pragma once

#include <string>

#include "io/json.h"
#include "trainer/config/flag_groups.h"

namespace lockstep::trainer {

// What an evaluation gave.
struct Evaluation {
  int64_t step = 0;  // Zero if there has been none.
  Json metrics;
  std::string report;
};

class BestModel {
 public:
  explicit BestModel(const OutputFlags& flags) : flags_(flags) {}

  // Throws, listing the metrics, if the flag names none of them.
  double MetricIn(const Json& metrics) const;

  void Consider(const Evaluation& evaluation);

  // Its metrics are null if they come from a checkpoint of the first release.
  const Evaluation& best() const { return best_; }

  // True once --early_stopping_patience is used up.
  bool IsOutOfPatience() const;

  // To and from a checkpoint's state.
  void Save(Json& state) const;
  void Restore(const Json& state);

 private:
  const OutputFlags& flags_;
  Evaluation best_;
  double value_ = 0;
  int64_t misses_ = 0;  // Evaluations in a row that did not pass the best by the threshold.
};

}  // namespace lockstep::trainer
