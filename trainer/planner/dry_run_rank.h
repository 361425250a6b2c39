// Any rank of a training run, set up in this process as far as its programs. Its weights
// have no values, so it allocates none.
#pragma once

#include "distributed/dry_run.h"
#include "trainer/loop/train_step.h"

namespace lockstep::trainer {

// What a run's batches are like.
struct Workload {
  // Without `training` data, every example has the greatest length.
  Workload(const Setup& setup, const Dataset* training, const std::vector<Dataset>& validation);

  // From the data that the flags name.
  static Workload Of(Setup& setup);

  std::vector<Example> first;  // By which a pipeline is balanced.
  Example longest;
  std::optional<Example> longest_held_out;
};

class DryRunRank {
 public:
  DryRunRank(Setup& setup, const Workload& workload, int rank);

  const models::LoadedModel& loaded() const { return loaded_; }
  Work work() { return step_.work(); }

  // Of the longest examples.
  Feed TrainingFeed() const;

 private:
  Setup& setup_;
  const Workload& workload_;
  distributed::DryRunMesh mesh_;
  models::LoadedModel loaded_;
  TrainStep step_;
};

}  // namespace lockstep::trainer
