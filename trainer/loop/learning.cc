#include "trainer/loop/learning.h"

#include <algorithm>

#include "io/progress.h"

namespace lockstep::trainer {

void Learning::Add(const StepResult& step) {
  const auto reached = [&] {
    if (step.labels == 0) return kNoLabel;
    if (step.skipped) return kSkipped;
    if (step.grad_norm == 0) return kNoGradient;
    return step.learning_rate == 0 ? kNoRate : kLearned;
  };
  milestone_ = std::max(milestone_, reached());
}

Json Learning::ToJson() const { return static_cast<int>(milestone_); }

void Learning::Restore(const Json& saved, int64_t updates) {
  if (saved.is_null()) {
    milestone_ = updates > 0 ? kLearned : kSkipped;
  } else {
    milestone_ = static_cast<Milestone>(std::clamp<int64_t>(saved.AsInt(), kNoLabel, kLearned));
  }
}

void Learning::RequireLabels(const DataFlags& data) const {
  Require(milestone_ > kNoLabel, "no label counted in any step on ", data.train_file,
          ", so nothing was learned and no model is saved; a label of -100 does not count, nor "
          "does a causal row's first token, nor what is past --max_seq_length");
}

void Learning::Check(const DataFlags& data, const OptimizerFlags& optimizer, int64_t steps,
                     int64_t updates) const {
  RequireLabels(data);
  Require(milestone_ > kSkipped,
          "every step was skipped, as its gradients overflowed fp16, so nothing was learned and no "
          "model is saved; use --bf16, or if the loss was finite, a lower --scale_loss");
  if (updates < steps) {
    Note(
        absl::StrCat(steps - updates, " of ", steps,
                     " steps were skipped, as their gradients overflowed fp16; --bf16 skips none"));
  }
  // These may be what was asked for, as in a trial of the speed.
  if (milestone_ == kNoGradient)
    Note("Nothing was learned: the gradient was zero in every step; check the labels and the loss");
  if (milestone_ == kNoRate) {
    Note(absl::StrCat("Nothing was learned: the learning rate was zero in every step",
                      optimizer.learning_rate > 0 ? "; train for longer than the warm-up" : ""));
  }
}

}  // namespace lockstep::trainer
