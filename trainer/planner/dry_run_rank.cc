#include "trainer/planner/dry_run_rank.h"

#include "ops/state/parameter.h"
#include "trainer/setup/frozen_weights.h"

namespace lockstep::trainer {
namespace {

models::LoadedModel LaidOut(Setup& setup, const Workload& workload) {
  models::LoadedModel loaded = setup.BuildModel();
  HoldFrozenWeights(setup, loaded);
  for (const Tensor& weight : loaded.model->Parameters())
    DropValues(weight, "has no values in a dry run");
  setup.Parallelize(loaded, workload.first());
  return loaded;
}

}  // namespace

DryRunRank::DryRunRank(Setup& setup, const Workload& workload, int rank)
    : setup_(setup),
      workload_(workload),
      mesh_(rank, static_cast<int>(setup.options().layout.nproc), setup.options().Mesh()),
      loaded_(LaidOut(setup, workload)),
      step_(setup, *loaded_.model, {0, 1}) {}

Feed DryRunRank::TrainingFeed() const {
  Batch batch = setup_.CollateSample(workload_.Heaviest(setup_));
  step_.AddCounts(batch.counts, batch);
  return batch.feed;
}

}  // namespace lockstep::trainer
