#include "trainer/planner/dry_run_rank.h"

#include "core/memory/buffer.h"
#include "ops/state/parameter.h"
#include "trainer/loop/stepper.h"
#include "trainer/setup/frozen_weights.h"

namespace lockstep::trainer {
namespace {

// Among evenly spread ones, so that a large corpus is not read again.
Example LongestIn(const Dataset& data) {
  constexpr int64_t kLooks = 10'000;
  const auto size = [](const Example& example) {
    return example.ids.size() + example.labels.size() + example.value.size();
  };
  Example longest = data[0];
  for (int64_t i = 0; i < data.size(); i += CeilDiv(data.size(), kLooks)) {
    if (Example example = data[i]; size(example) > size(longest)) longest = std::move(example);
  }
  return longest;
}

models::LoadedModel LaidOut(Setup& setup, const Workload& workload) {
  models::LoadedModel loaded = setup.BuildModel();
  HoldFrozenWeights(setup, loaded);
  for (const Tensor& weight : loaded.model->Parameters())
    DropValues(weight, "has no values in a dry run");
  setup.Parallelize(loaded, workload.first);
  return loaded;
}

}  // namespace

Workload::Workload(const Setup& setup, const Dataset* training,
                   const std::vector<Dataset>& validation)
    : longest(training ? LongestIn(*training) : setup.task().Longest()) {
  first = training ? TrainingPlan(setup.options(), training->size()).FirstBatch(*training)
                   : std::vector(setup.options().loop.per_device_train_batch_size, longest);
  if (!validation.empty()) longest_held_out = LongestIn(validation[0]);
}

Workload Workload::Of(Setup& setup) {
  const Options& o = setup.options();
  if (o.data.train_file.empty()) return {setup, nullptr, setup.PrepareValidation()};
  const Dataset training =
      setup.Prepare(o.data.train_file, Split::kTraining, o.data.max_train_samples);
  return {setup, &training, setup.PrepareValidation()};
}

DryRunRank::DryRunRank(Setup& setup, const Workload& workload, int rank)
    : setup_(setup),
      workload_(workload),
      mesh_(rank, static_cast<int>(setup.options().layout.nproc), setup.options().Mesh()),
      loaded_(LaidOut(setup, workload)),
      step_(setup, *loaded_.model, {0, 1}) {}

Feed DryRunRank::TrainingFeed() const {
  Batch batch = setup_.CollateSample(
      std::vector(setup_.options().loop.per_device_train_batch_size, workload_.longest));
  AddCounts(batch.counts, batch.feed);
  return batch.feed;
}

}  // namespace lockstep::trainer
