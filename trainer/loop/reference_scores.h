// The log-probabilities that DPO's reference gives each pair. The reference is the model as
// training finds it, so they are computed before the first step, and no second model is held.
#pragma once

#include <memory>
#include <vector>

#include "trainer/loop/evaluator.h"
#include "trainer/loop/stepper.h"

namespace lockstep::trainer {

// The scores of one data set. They come from Task::Predict, and become each Example's `value`.
class ReferenceScores {
 public:
  // `data` must outlive this, and its examples have their scores once those are computed.
  explicit ReferenceScores(Dataset& data);

  // These need the reference's weights in the model, and leave out the examples that have scores.
  // All ranks call them.
  void ComputeAll(Evaluator& evaluator);
  void ComputeForSteps(Evaluator& evaluator, const TrainingPlan& plan, int64_t steps_done,
                       int64_t last_step);

  // For checkpoints, which spare a resume the pass over the data.
  Tensor ToTensor() const;
  void Restore(const Tensor& saved);

 private:
  void Compute(Evaluator& evaluator, const std::vector<bool>& is_needed);

  const Dataset& data_;

  // The chosen and the rejected answer's, for each example. Two zeros stand for none yet.
  std::shared_ptr<std::vector<float>> scores_;
};

}  // namespace lockstep::trainer
