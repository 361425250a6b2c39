// Tells a run that has learned nothing from a success.
#pragma once

#include "io/json.h"
#include "trainer/loop/stepper.h"

namespace lockstep::trainer {

class Learning {
 public:
  void Add(const StepResult& step);

  // The state that a checkpoint keeps. For an older checkpoint `saved` is null, and the state is
  // then guessed from the count of `updates`.
  Json ToJson() const;
  void Restore(const Json& saved, int64_t updates);

  // Throws if no label has counted.
  void RequireLabels(const DataFlags& data) const;

  // At the end of a run. Throws, naming the cause, if no step has learned from a label, and says
  // what else may have kept the model from learning.
  void Check(const DataFlags& data, const OptimizerFlags& optimizer, int64_t steps,
             int64_t updates) const;

 private:
  // How far the best step has come. Checkpoints hold these numbers.
  enum Milestone : uint8_t { kNoLabel, kSkipped, kNoGradient, kNoRate, kLearned };

  Milestone milestone_ = kNoLabel;
};

}  // namespace lockstep::trainer
