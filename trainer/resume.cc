#include "trainer/resume.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "kernels/cpu/isa.h"
#include "trainer/precision.h"
#include "trainer/settings.h"

namespace lockstep::trainer {
namespace {

constexpr char kPrecision[] = "the precision (--fp16, --bf16, --fp16_opt_level)";

bool Supported(const Json& isa) {
  return std::ranges::count(kernels::cpu::SupportedIsas(), isa.AsString()) != 0;
}

}  // namespace

Json RunSettings(const Job& job, const models::LoadedModel& loaded, const Dataset& data,
                 const TrainingPlan& plan, const std::vector<Dataset>& validation) {
  const Options& o = job.options();
  const auto describe = [](const Dataset& set) {
    return absl::StrCat(set.size(), " examples, ", set.fingerprint().substr(0, 16));
  };
  Json settings = Json::Object{
      {"config.json", ModelSettings(loaded.config)},
      {"the tokenized training data", describe(data)},
      {"--seed", o.seed},
      {"--shuffle", o.shuffle},
      {"--dataloader_drop_last", o.dataloader_drop_last},
      {"--per_device_train_batch_size", o.per_device_train_batch_size},
      {"--global_batch_size", o.per_device_train_batch_size * plan.sampler.micro_batches},
      {"--optim", o.optim == "sgd" ? "sgd" : "adamw"},
      {"--learning_rate", o.learning_rate},
      {"--weight_decay", o.weight_decay},
      {"--adam_beta1", o.adam_beta1},
      {"--adam_beta2", o.adam_beta2},
      {"--adam_epsilon", o.adam_epsilon},
      {"--max_grad_norm", o.max_grad_norm},
      {"--lr_scheduler_type", o.lr_scheduler_type},
      {"--warmup_steps", plan.warmup_steps},
      {"--gradient_sum", o.gradient_sum},
      {kPrecision, PrecisionName(o)},
      {"--device", o.device}};
  if (o.device == "cpu") settings.Set("--isa", kernels::cpu::CurrentIsa());
  const amp::AutocastOptions casts = AutocastOf(o);
  if (casts.dtype != DType::kF32) {
    settings.Set("--amp_custom_white_list", absl::StrJoin(casts.white_list, " "));
    settings.Set("--amp_custom_black_list", absl::StrJoin(casts.black_list, " "));
  }
  if (o.fp16) settings.Set("--scale_loss", o.scale_loss);
  // With a constant rate, a longer run is a continuation of a shorter one.
  if (!o.lr_scheduler_type.starts_with("constant"))
    settings.Set("the schedule's length (--max_steps or --num_train_epochs)", plan.steps);
  if (o.TracksBest()) {
    settings.Set("--metric_for_best_model", o.metric_for_best_model);
    settings.Set("--greater_is_better", o.greater_is_better);
    settings.Set("the tokenized validation data", describe(validation.at(0)));
  }
  return settings;
}

void AdoptSettings(const Checkpoint& checkpoint, Options& options) {
  const Json& saved = checkpoint.state()["settings"];
  const int64_t global_batch = saved["--global_batch_size"].AsInt();
  if (!options.Given("gradient_accumulation_steps") && !options.Given("global_batch_size") &&
      global_batch % options.per_device_train_batch_size == 0) {
    options.global_batch_size = global_batch;
    Require(global_batch / options.per_device_train_batch_size % options.DataRanks() == 0,
            checkpoint.folder(), " has ", global_batch / options.per_device_train_batch_size,
            " micro-batches a step, which do not divide among ", options.DataRanks(), " ranks");
  }
  const std::string device = saved.String("--device", "cpu");
  Require(options.Given("device") || device == options.device, checkpoint.folder(),
          " was trained with --device=", device, "; give that, or --device=", options.device,
          " to go on with other rounding");
  if (!options.isa.empty() || device != "cpu" || options.device != "cpu") return;
  Require(Supported(saved["--isa"]), checkpoint.folder(), " was trained with ",
          saved["--isa"].AsString(),
          ", which this machine lacks; give --isa to go on with other rounding");
  options.isa = saved["--isa"].AsString();
}

void CheckSettings(const Checkpoint& checkpoint, const Json& settings) {
  Json saved = checkpoint.state()["settings"];
  if (!saved.Has("--isa") || !settings.Has("--isa") || !Supported(saved["--isa"]))
    saved.Set("--isa", settings["--isa"]);
  saved.Set("--device", settings["--device"]);
  saved.Set(kPrecision, saved.String(kPrecision, "fp32"));
  try {
    CheckSame(saved, settings);
  } catch (const Error& error) {
    Fail("resuming from ", checkpoint.folder(), " would change the run: ", error.what(),
         "; restore it, or start a new run with --model_name_or_path=", checkpoint.folder());
  }
}

}  // namespace lockstep::trainer
