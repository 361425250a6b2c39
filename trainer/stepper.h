// Feeds each step its micro-batches, and reads its results.
#pragma once

#include <optional>

#include "data/sampler.h"
#include "ops/step.h"
#include "trainer/job.h"
#include "trainer/runner.h"
#include "trainer/train_step.h"

namespace lockstep::trainer {

// The numbers that follow from the flags and the size of the data.
struct TrainingPlan {
  TrainingPlan(const Options& options, int64_t examples);

  std::vector<Example> FirstBatch(const Dataset& data) const;

  Sampler sampler;
  int64_t steps;
  int64_t warmup_steps;
};

struct StepResult {
  double loss;
  float grad_norm;
  float learning_rate;
  int64_t tokens;
  std::optional<float> loss_scale;
  bool skipped;
};

class Stepper {
 public:
  Stepper(const Job& job, const models::Model& model, const Dataset& data,
          const TrainingPlan& plan);

  // The optimizer's and the loss scaler's.
  Tensors State() const { return step_.State(); }

  // Takes the counter's next step.
  StepResult Step(StepCounter& counter);

 private:
  Batch Collate(int64_t step, int64_t micro_batch) const;

  const Job& job_;
  const Dataset& data_;
  Sampler sampler_;
  int64_t micro_batches_;  // On this rank.
  TrainStep step_;
  std::unique_ptr<Runner> runner_;
};

}  // namespace lockstep::trainer
