// The function that trains: forward, backward and the update, with the state that it keeps.
#pragma once

#include <optional>

#include "nn/optim/sum_grid.h"
#include "nn/optimizer.h"
#include "trainer/loop/runner.h"
#include "trainer/setup/setup.h"

namespace lockstep::trainer {

struct RunLength {
  int64_t warmup_steps;
  int64_t steps;
};

class TrainStep {
 public:
  TrainStep(const Setup& setup, const models::Network& model, const RunLength& length);
  TrainStep(const TrainStep&) = delete;
  TrainStep& operator=(const TrainStep&) = delete;

  Work work();

  // The state of the optimizer and of the loss scaler.
  Tensors State() const;

  // Call it before each step. It sets the scale of the sums, and a stored program's learning rate.
  void Prepare();

  // Gives a micro-batch each loss term's count of labels in the whole step.
  void AddCounts(const std::map<std::string, int64_t>& counts, Batch& batch) const;

  // The scale of the exact gradient sums. Null under --gradient_sum=fast, and for a stored program
  // that was compiled without one.
  nn::SumGrid* grid() const { return grid_.get(); }

 private:
  const Setup& setup_;
  const models::Network& model_;
  nn::Schedule schedule_;

  // A stored program reads its learning rate here, so that the schedule is no part of it.
  Tensor rate_;

  std::unique_ptr<nn::Optimizer> optimizer_;
  std::optional<amp::LossScaler> scaler_;
  std::unique_ptr<nn::SumGrid> grid_;
  Tensor updates_;
};

}  // namespace lockstep::trainer
