// Any rank of a training run, set up in this process as far as its programs. Its weights
// have no values, so it allocates none.
#pragma once

#include "distributed/dry_run.h"
#include "trainer/loop/train_step.h"
#include "trainer/planner/workload.h"

namespace lockstep::trainer {

class DryRunRank {
 public:
  DryRunRank(Setup& setup, const Workload& workload, int rank);

  const models::LoadedModel& loaded() const { return loaded_; }
  Work work() { return step_.work(); }

  // Of the heaviest micro-batch.
  Feed TrainingFeed() const;

 private:
  Setup& setup_;
  const Workload& workload_;
  distributed::DryRunMesh mesh_;
  models::LoadedModel loaded_;
  TrainStep step_;
};

}  // namespace lockstep::trainer
