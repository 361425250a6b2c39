#include "trainer/stepper.h"

#include <algorithm>
#include <cmath>

#include "core/exact_sum.h"
#include "core/random.h"
#include "distributed/host.h"

namespace lockstep::trainer {
namespace {

int64_t CeilOf(double value) { return static_cast<int64_t>(std::ceil(value)); }

void SumCounts(std::map<std::string, int64_t>& labels, int64_t& tokens) {
  std::vector<int64_t> all = {tokens};
  for (const auto& [term, count] : labels) all.push_back(count);
  distributed::SumOverRanks(all, "counting a step's labels", distributed::Axis::kData);
  auto next = all.begin();
  tokens = *next++;
  for (auto& [term, count] : labels) count = *next++;
}

}  // namespace

TrainingPlan::TrainingPlan(const Options& o, int64_t examples)
    : sampler{.examples = examples,
              .micro_batch_size = o.per_device_train_batch_size,
              .micro_batches = o.MicroBatches() * o.DataRanks(),
              .seed = static_cast<uint64_t>(o.seed),
              .shuffle = o.shuffle,
              .drop_last = o.dataloader_drop_last},
      steps(o.max_steps > 0
                ? o.max_steps
                : CeilOf(o.num_train_epochs * static_cast<double>(sampler.StepsPerEpoch()))),
      warmup_steps(o.warmup_steps > 0 ? o.warmup_steps
                                      : CeilOf(o.warmup_ratio * static_cast<double>(steps))) {
  Require(sampler.StepsPerEpoch() > 0, "--dataloader_drop_last leaves nothing: there are ",
          examples, " examples, and a step takes ",
          sampler.micro_batch_size * sampler.micro_batches);
}

std::vector<Example> TrainingPlan::FirstBatch(const Dataset& data) const {
  std::vector<Example> examples;
  for (const int64_t index : sampler.MicroBatch(0, 0)) examples.push_back(data[index]);
  return examples;
}

Stepper::Stepper(const Job& job, const models::Model& model, const Dataset& data,
                 const TrainingPlan& plan)
    : job_(job),
      data_(data),
      sampler_(plan.sampler),
      micro_batches_(job.options().MicroBatches()),
      step_(job, model, {plan.warmup_steps, plan.steps}),
      runner_(MakeRunner(job.options(), step_.work())) {}

Batch Stepper::Collate(int64_t step, int64_t micro_batch) const {
  const uint64_t epoch_key = FoldKey(FoldKey(sampler_.seed, "examples"), sampler_.EpochOf(step));
  std::vector<Example> examples;
  std::vector<uint64_t> keys;
  for (const int64_t index : sampler_.MicroBatch(step, micro_batch)) {
    examples.push_back(data_[index]);
    keys.push_back(FoldKey(epoch_key, index));
  }
  // An empty micro-batch still runs, on one row, and adds zero.
  if (examples.empty()) examples.push_back(job_.task().Filler(data_[0]));
  keys.resize(examples.size());
  return job_.task().Collate(examples, keys);
}

StepResult Stepper::Step(StepCounter& counter) {
  StepResult result{};
  std::vector<Batch> batches;
  std::map<std::string, int64_t> counts;
  const int64_t first = distributed::Group(distributed::Axis::kData).rank() * micro_batches_;
  for (int64_t i = 0; i < micro_batches_; ++i) {
    batches.push_back(Collate(counter.done(), first + i));
    for (const auto& [term, count] : batches.back().counts) counts[term] += count;
    result.tokens += batches.back().tokens;
  }
  SumCounts(counts, result.tokens);
  std::vector<TensorMap> inputs;
  for (Batch& batch : batches) {
    AddCounts(counts, batch.feed);
    inputs.push_back(batch.feed.tensors);
  }
  step_.Prepare();
  const StepScope scope(counter, micro_batches_);
  const std::vector<TensorMap> all = runner_->RunStep(batches[0].feed.types, inputs);
  ExactSum loss;
  for (const TensorMap& one : all) loss.Add(one.at("loss").item());
  distributed::SumOverRanks(loss.bins, "summing the loss", distributed::Axis::kData);
  const TensorMap& outputs = all.back();
  result.loss = loss.Value();
  result.grad_norm = outputs.at("grad_norm").item();
  result.learning_rate = outputs.at("learning_rate").item();
  if (outputs.contains("loss_scale")) {
    result.loss_scale = outputs.at("loss_scale").item();
    result.skipped = outputs.at("skipped").item() != 0;
  }
  // Its gradient may be finite all the same. The weights that it led to are never saved.
  Require(std::isfinite(result.loss) || result.skipped,
          "the loss is not finite; look at this step's data, or lower --learning_rate");
  return result;
}

}  // namespace lockstep::trainer
