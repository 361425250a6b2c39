// The schedule of the learning rate that the flags name.
#pragma once

#include <optional>
#include <string>

#include "nn/schedule.h"
#include "trainer/config/flag_groups.h"

namespace lockstep::trainer {

// --lr_scheduler_kwargs of the schedule warmup_stable_decay, under Transformers' names.
struct StableDecay {
  std::optional<int64_t> num_decay_steps;  // A tenth of the run, if unset.
  std::optional<int64_t> num_stable_steps;
  std::string warmup_type;
  std::string decay_type;
  double min_lr_ratio;
};

// `text` is a JSON object, or is empty.
StableDecay ReadStableDecay(const std::string& text);

nn::Schedule RateSchedule(const OptimizerFlags& flags, int64_t warmup_steps, int64_t steps);

}  // namespace lockstep::trainer
