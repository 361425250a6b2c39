#include "trainer/loop/training_plan.h"

#include <cmath>

namespace lockstep::trainer {
namespace {

int64_t CeilOf(double value) { return static_cast<int64_t>(std::ceil(value)); }

// For a strategy of "no", "epoch" or "steps".
int64_t Interval(const std::string& strategy, int64_t steps, const Sampler& sampler) {
  if (strategy == "no") return 0;
  return strategy == "epoch" ? sampler.StepsPerEpoch() : steps;
}

std::optional<Packs> PacksOf(const Setup& setup, const Dataset& data) {
  const Options& o = setup.options();
  if (!o.data.packing) return std::nullopt;
  std::vector<int64_t> lengths(data.size());
  for (int64_t i = 0; i < data.size(); ++i) lengths[i] = std::ssize(data[i].ids);
  return Packs(lengths, setup.context().max_length,
               o.data.shuffle ? std::optional<uint64_t>(o.loop.seed) : std::nullopt);
}

}  // namespace

TrainingPlan::TrainingPlan(const Setup& setup, const Dataset& data) : packs(PacksOf(setup, data)) {
  const Options& o = setup.options();
  sampler = {.examples = packs ? packs->size() : data.size(),
             .micro_batch_size = o.loop.per_device_train_batch_size,
             .micro_batches = o.MicroBatches() * o.DataRanks(),
             .seed = static_cast<uint64_t>(o.loop.seed),
             .shuffle = o.data.shuffle,
             .drop_last = o.data.dataloader_drop_last};
  Require(sampler.StepsPerEpoch() > 0, "--dataloader_drop_last leaves nothing: there are ",
          sampler.examples, packs ? " packed sequences" : " examples", ", and a step takes ",
          sampler.micro_batch_size * sampler.micro_batches);
  steps = o.loop.max_steps > 0
              ? o.loop.max_steps
              : CeilOf(o.loop.num_train_epochs * static_cast<double>(sampler.StepsPerEpoch()));
  const auto count = [&](double steps_or_share) {
    return CeilOf(steps_or_share * (steps_or_share < 1 ? static_cast<double>(steps) : 1));
  };
  warmup_steps = o.optimizer.warmup_steps > 0
                     ? count(o.optimizer.warmup_steps)
                     : CeilOf(o.optimizer.warmup_ratio * static_cast<double>(steps));
  logging_interval = count(o.output.logging_steps);
  eval_interval = Interval(
      o.output.eval_strategy.empty() && o.output.eval_steps == 0 ? "epoch" : o.output.eval_strategy,
      o.output.eval_steps > 0 ? count(o.output.eval_steps) : logging_interval, sampler);
  save_interval = Interval(o.output.save_strategy, count(o.output.save_steps), sampler);
}

std::vector<int64_t> TrainingPlan::MicroBatch(int64_t step, int64_t index) const {
  std::vector<int64_t> drawn = sampler.MicroBatch(step, index);
  if (!packs) return drawn;
  std::vector<int64_t> rows;
  for (const int64_t pack : drawn)
    rows.insert(rows.end(), (*packs)[pack].begin(), (*packs)[pack].end());
  return rows;
}

std::vector<Example> TrainingPlan::FirstBatch(const Dataset& data) const {
  std::vector<Example> examples;
  for (const int64_t index : MicroBatch(0, 0)) examples.push_back(data[index]);
  return examples;
}

}  // namespace lockstep::trainer
