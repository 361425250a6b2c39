// Feeds each step its micro-batches, and reads its results.
#pragma once

#include <optional>

#include "ops/step.h"
#include "trainer/loop/runner.h"
#include "trainer/loop/train_step.h"
#include "trainer/loop/training_plan.h"
#include "trainer/setup/setup.h"

namespace lockstep::trainer {

struct StepResult {
  double loss;
  float grad_norm;
  float learning_rate;
  int64_t tokens;
  int64_t labels;  // How many labels count in the loss, over all ranks.
  std::optional<float> loss_scale;
  bool skipped;

  // Of the outputs that have kMeanPrefix, without it, and the figures of expert_load.h.
  std::map<std::string, double> means;
};

class Stepper {
 public:
  Stepper(const Setup& setup, const models::Network& model, const Dataset& data,
          const TrainingPlan& plan);

  // The state of the optimizer and of the loss scaler.
  Tensors State() const { return step_.State(); }

  // How many steps have updated the weights, and so were not skipped.
  int64_t Updates() const { return State()[0].ToInts()[0]; }

  // The scale of the exact gradient sums (nn::SumGrid), which a checkpoint keeps.
  int64_t GridExponent() const { return step_.grid() ? step_.grid()->exponent() : 0; }
  void SetGridExponent(int64_t exponent);

  // Takes the counter's next step.
  StepResult Step(StepCounter& counter);

 private:
  Batch Collate(int64_t step, int64_t micro_batch) const;
  std::vector<TensorMap> Run(StepCounter& counter, const InputTypes& types,
                             const std::vector<TensorMap>& inputs);

  const Setup& setup_;
  const Dataset& data_;
  const TrainingPlan& plan_;
  int64_t micro_batches_;  // On this rank.
  TrainStep step_;
  std::unique_ptr<Runner> runner_;
};

}  // namespace lockstep::trainer
