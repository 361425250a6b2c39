// Any rank of a training job, set up in this process as far as its programs. It allocates no
// weights.
#pragma once

#include "distributed/rehearsal.h"
#include "trainer/train_step.h"

namespace lockstep::trainer {

// What a job's batches are like.
struct Workload {
  // Without `training` data, every example has the greatest length.
  Workload(const Job& job, const Dataset* training, const std::vector<Dataset>& validation);

  // From the data that the flags name.
  static Workload Of(Job& job);

  std::vector<Example> first;  // By which a pipeline is balanced.
  Example longest;
  std::optional<Example> longest_held_out;
};

class RehearsedRank {
 public:
  RehearsedRank(Job& job, const Workload& workload, int rank);

  const models::LoadedModel& loaded() const { return loaded_; }
  Work work() { return step_.work(); }

  // Of the longest examples.
  Feed TrainingFeed() const;

 private:
  Job& job_;
  const Workload& workload_;
  distributed::Rehearsal rehearsal_;
  models::LoadedModel loaded_;
  TrainStep step_;
};

}  // namespace lockstep::trainer
