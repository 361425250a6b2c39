#include "trainer/config/schedules.h"

#include <algorithm>
#include <numbers>

#include "absl/strings/str_join.h"
#include "core/memory/buffer.h"
#include "core/text.h"
#include "models/transformer/config.h"
#include "ops/ops.h"

namespace lockstep::trainer {
namespace {

// Goes from 0 to 1, as `share` does.
Tensor Ramp(const std::string& type, const Tensor& share) {
  if (type == "linear") return share;
  if (type == "1-sqrt") return 1 - Sqrt(1 - share);
  const Tensor root = Sin(share * (std::numbers::pi / 2));
  return root * root;
}

nn::Schedule StableDecaySchedule(const StableDecay& shape, int64_t warmup, int64_t steps) {
  const int64_t decay = shape.num_decay_steps.value_or(CeilDiv(steps, 10));
  const int64_t stable = shape.num_stable_steps.value_or(steps - warmup - decay);
  Require(stable >= 0, "--lr_scheduler_type=warmup_stable_decay: ", warmup,
          " steps of warm-up and ", decay, " of decay are more than the run's ", steps);
  return [=, end = static_cast<double>(warmup + stable + decay)](const Tensor& updates) {
    const auto share = [](const Tensor& part, int64_t whole) {
      return Minimum(Maximum(part, 0) / std::max<double>(1, static_cast<double>(whole)), 1);
    };
    const Tensor factor = Where(Less(updates, static_cast<double>(warmup)),
                                Ramp(shape.warmup_type, share(updates, warmup)),
                                Ramp(shape.decay_type, share(end - updates, decay)));
    return factor * (1 - shape.min_lr_ratio) + shape.min_lr_ratio;
  };
}

}  // namespace

StableDecay ReadStableDecay(const std::string& text) {
  return WithContext("--lr_scheduler_kwargs", [&]() -> StableDecay {
    const Json json = text.empty() ? Json::Object() : Json::Parse(text);
    constexpr std::string_view kKeys[] = {"num_decay_steps", "num_stable_steps", "warmup_type",
                                          "decay_type",      "min_lr_ratio",     "num_cycles"};
    for (const auto& [key, value] : json.AsObject()) {
      Require(std::ranges::count(kKeys, key) != 0, "there is no \"", Shortened(key),
              "\"; the keys are ", absl::StrJoin(kKeys, ", "));
    }
    const auto steps = [&](const char* key) {
      const int64_t count = json.Int(key, 0);
      Require(count >= 0 && count <= INT32_MAX, "\"", key, "\" is out of range");
      return json[key].is_null() ? std::nullopt : std::optional(count);
    };
    const auto ramp = [&](const char* key, const char* usual) {
      std::string type = json.String(key, usual);
      Require(type == "linear" || type == "cosine" || type == "1-sqrt", "\"", key,
              "\" must be linear, cosine or 1-sqrt");
      return type;
    };
    const models::Config keys(json);
    keys.Only("num_cycles", 0.5);
    return {steps("num_decay_steps"), steps("num_stable_steps"), ramp("warmup_type", "linear"),
            ramp("decay_type", "cosine"), keys.Rate("min_lr_ratio", 0)};
  });
}

nn::Schedule RateSchedule(const OptimizerFlags& flags, int64_t warmup_steps, int64_t steps) {
  constexpr double kPolynomialEnd = 1e-7;  // Transformers' final learning rate.
  const std::string& type = flags.lr_scheduler_type;
  if (type == "linear") return nn::LinearSchedule(warmup_steps, steps);
  if (type == "cosine") return nn::CosineSchedule(warmup_steps, steps);
  if (type == "warmup_stable_decay")
    return StableDecaySchedule(ReadStableDecay(flags.lr_scheduler_kwargs), warmup_steps, steps);
  if (type != "polynomial") return nn::ConstantSchedule(warmup_steps);
  Require(flags.learning_rate > kPolynomialEnd, "--lr_scheduler_type=polynomial ends at ",
          kPolynomialEnd, ", so --learning_rate must be above that");
  return nn::PolynomialSchedule(warmup_steps, steps, 1, kPolynomialEnd / flags.learning_rate);
}

}  // namespace lockstep::trainer
