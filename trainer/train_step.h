// The function that trains: forward, backward and the update, with the state that it keeps.
#pragma once

#include <optional>

#include "eager/data_parallel.h"
#include "nn/optimizer.h"
#include "trainer/job.h"
#include "trainer/runner.h"

namespace lockstep::trainer {

struct RunLength {
  int64_t warmup_steps;
  int64_t steps;
};

class TrainStep {
 public:
  TrainStep(const Job& job, const models::Model& model, const RunLength& length);
  TrainStep(const TrainStep&) = delete;
  TrainStep& operator=(const TrainStep&) = delete;

  Work work();

  // The optimizer's and the loss scaler's.
  Tensors State() const;

  // Before each step.
  void Prepare() const;

 private:
  const Job& job_;
  const models::Model& model_;
  DataParallel parallel_;
  nn::Schedule schedule_;

  // A stored program reads its learning rate here, so that the schedule is no part of it.
  Tensor rate_;

  std::unique_ptr<nn::Optimizer> optimizer_;
  std::optional<amp::LossScaler> scaler_;
  Tensor updates_;
};

// Gives a micro-batch each loss term's count of labels in the whole step.
void AddCounts(const std::map<std::string, int64_t>& counts, Feed& feed);

}  // namespace lockstep::trainer
