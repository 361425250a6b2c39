// What follows from the flags and the training data: each step's rows, and the length of the run.
#pragma once

#include <optional>

#include "data/packing.h"
#include "data/sampler.h"
#include "trainer/setup/setup.h"

namespace lockstep::trainer {

struct TrainingPlan {
  TrainingPlan(const Setup& setup, const Dataset& data);

  // The indices of a micro-batch's examples. `index` counts over all ranks.
  std::vector<int64_t> MicroBatch(int64_t step, int64_t index) const;

  std::vector<Example> FirstBatch(const Dataset& data) const;

  std::optional<Packs> packs;  // Under --packing, the sampler draws these in place of examples.
  Sampler sampler{};
  int64_t steps = 0;
  int64_t warmup_steps = 0;

  // In steps. Zero is never.
  int64_t logging_interval = 0;
  int64_t eval_interval = 0;
  int64_t save_interval = 0;
};

}  // namespace lockstep::trainer
