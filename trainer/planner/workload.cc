#include "trainer/planner/workload.h"

#include <algorithm>

#include "core/memory/buffer.h"
#include "trainer/loop/training_plan.h"

namespace lockstep::trainer {
namespace {

// A search reads about so many examples, so that a large corpus is not read again.
constexpr int64_t kLooks = 10'000;

size_t SizeOfExample(const Example& example) {
  return example.ids.size() + example.labels.size() + example.value.size();
}

// Among evenly spread ones.
Example LongestIn(const Dataset& data) {
  Example longest = data[0];
  for (int64_t i = 0; i < data.size(); i += CeilDiv(data.size(), kLooks)) {
    if (Example example = data[i]; SizeOfExample(example) > SizeOfExample(longest))
      longest = std::move(example);
  }
  return longest;
}

// Among micro-batches that are evenly spread over the run.
std::vector<Example> HeaviestIn(const Dataset& data, const TrainingPlan& plan) {
  constexpr int64_t kLeastBatches = 100;
  const int64_t each = plan.sampler.micro_batches;
  const int64_t rows = std::ssize(plan.MicroBatch(0, 0));
  const int64_t stride = CeilDiv(plan.steps * each, std::max(kLeastBatches, kLooks / rows));
  std::vector<Example> heaviest;
  size_t most = 0;
  for (int64_t i = 0; i < plan.steps * each; i += stride) {
    std::vector<Example> batch;
    size_t size = 0;
    for (const int64_t index : plan.MicroBatch(i / each, i % each))
      size += SizeOfExample(batch.emplace_back(data[index]));
    if (size <= most && !heaviest.empty()) continue;
    most = size;
    heaviest = std::move(batch);
  }
  return heaviest;
}

}  // namespace

Workload::Workload(const Setup& setup, const Dataset* training,
                   const std::vector<Dataset>& validation)
    : longest_(training ? LongestIn(*training) : setup.task().Longest()) {
  if (training) training_ = *training;
  first_ = training ? TrainingPlan(setup, *training).FirstBatch(*training) : Heaviest(setup);
  if (validation.empty()) return;
  longest_held_out_ = LongestIn(validation[0]);
  held_out_size_ = validation[0].size();
}

Workload Workload::Of(Setup& setup) {
  if (setup.options().data.train_file.empty()) return {setup, nullptr, setup.PrepareValidation()};
  const Dataset training = setup.PrepareTraining();
  return {setup, &training, setup.PrepareValidation()};
}

const std::vector<Example>& Workload::Heaviest(const Setup& setup) const {
  const int64_t size = setup.options().loop.per_device_train_batch_size;
  std::vector<Example>& batch = heaviest_[size];
  if (!batch.empty()) return batch;
  // Padding makes every row as long as the longest.
  batch = training_ && !setup.context().pads_rows
              ? HeaviestIn(*training_, TrainingPlan(setup, *training_))
              : std::vector(size, longest_);
  return batch;
}

}  // namespace lockstep::trainer
