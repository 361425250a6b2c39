#include "trainer/rehearsed_rank.h"

#include "core/buffer.h"
#include "trainer/stepper.h"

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

models::LoadedModel LaidOut(Job& job, const Workload& workload) {
  models::LoadedModel loaded = job.BuildModel();
  job.LayOut(loaded, workload.first);
  return loaded;
}

}  // namespace

Workload::Workload(const Job& job, const Dataset* training, const std::vector<Dataset>& validation)
    : longest(training ? LongestIn(*training) : job.task().Longest()) {
  first = training ? TrainingPlan(job.options(), training->size()).FirstBatch(*training)
                   : std::vector(job.options().per_device_train_batch_size, longest);
  if (!validation.empty()) longest_held_out = LongestIn(validation[0]);
}

Workload Workload::Of(Job& job) {
  const Options& o = job.options();
  if (o.train_file.empty()) return {job, nullptr, job.PrepareValidation()};
  const Dataset training = job.Prepare(o.train_file, Split::kTraining, o.max_train_samples);
  return {job, &training, job.PrepareValidation()};
}

RehearsedRank::RehearsedRank(Job& job, const Workload& workload, int rank)
    : job_(job),
      workload_(workload),
      rehearsal_(rank, static_cast<int>(job.options().nproc), job.options().Mesh()),
      loaded_(LaidOut(job, workload)),
      step_(job, *loaded_.model, {0, 1}) {}

Feed RehearsedRank::TrainingFeed() const {
  Batch batch = job_.CollateSample(
      std::vector(job_.options().per_device_train_batch_size, workload_.longest));
  AddCounts(batch.counts, batch.feed);
  return batch.feed;
}

}  // namespace lockstep::trainer
