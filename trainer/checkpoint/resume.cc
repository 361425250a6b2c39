#include "trainer/checkpoint/resume.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "core/memory/accelerator.h"
#include "io/progress.h"
#include "kernels/cpu/isa.h"
#include "ops/placement/leaves.h"
#include "trainer/config/flag_table.h"
#include "trainer/config/flags.h"
#include "trainer/config/precision.h"
#include "trainer/config/settings.h"
#include "trainer/spec.h"

namespace lockstep::trainer {
namespace {

constexpr char kPrecision[] = "the precision (--fp16, --bf16, --fp16_opt_level)";
constexpr char kTensorDegree[] = "--tensor_parallel_degree";

// The version rises when a release rounds differently, as tests/any_cpu_test.cc shows.
constexpr char kArithmetic[] = "the version of Lockstep's arithmetic";
constexpr int64_t kArithmeticVersion = 3;

// Groups of settings, which the first release did not save. A change in the first is refused, and
// one in the second is only named.
constexpr char kDetails[] = "details";
constexpr char kNamed[] = "named";

// All instruction sets that have FMA give the same bits.
bool LacksFma(const Json& settings) {
  return settings.String("--isa", "") == kernels::cpu::kIsaWithoutFma;
}

std::string Describe(const Dataset& set) {
  return absl::StrCat(set.size(), " examples, ", set.fingerprint().substr(0, 16));
}

Json Details(const Setup& setup, const TrainingPlan& plan, const std::vector<Dataset>& validation) {
  const Options& o = setup.options();
  Json details = Json::Object();
  // Rows are masked after they are tokenized.
  if (const auto& tokenizer = setup.context().tokenizer;
      o.data.task == "masked_lm" || o.data.task == "ernie_pretrain") {
    details.Set("the tokenizer that masks the rows (--tokenizer_name)",
                tokenizer ? absl::StrCat(tokenizer->size(), " tokens, mask token ",
                                         tokenizer->SpecialId("mask_token").value_or(-1))
                          : "none");
  }
  if (o.output.load_best_model_at_end) details.Set("--load_best_model_at_end", true);
  if (!o.TracksBest()) return details;
  details.Set("the interval of evaluation (--eval_steps, --eval_strategy or --logging_steps)",
              plan.eval_interval);
  // Its negatives are the batch's other rows.
  if (o.data.task == "embedding")
    details.Set("--per_device_eval_batch_size", o.loop.per_device_eval_batch_size);
  if (validation.size() > 1) details.Set("the second validation set", Describe(validation[1]));
  if (o.data.max_target_length > 0) details.Set("--max_target_length", o.data.max_target_length);
  return details;
}

// The flags that a resume compares as they are given, each under "--name".
Json ComparedFlags(const Options& options) {
  Json flags = Json::Object();
  for (const Flag& flag : AllFlags()) {
    if ((flag.commands & kTrain) == 0 || flag.effect != Flag::kChangesResult) continue;
    flags.Set(absl::StrCat("--", flag.name),
              std::visit([](const auto& value) { return Json(value); }, flag.ValueIn(options)));
  }
  return flags;
}

// The flags that decide the order of fast sums. On one rank there is only one order.
std::string LayoutText(const Options& o) {
  std::string layout = absl::StrCat("--nproc=", o.layout.nproc);
  for (const Flag& flag : AllFlags()) {
    if (o.layout.nproc > 1 && flag.effect == Flag::kOrdersSums && flag.name != "nproc" &&
        flag.ValueIn(o) != flag.Default())
      absl::StrAppend(&layout, " --", flag.name, "=", FlagText(o, flag.name));
  }
  return layout;
}

// Changes that a user has reason to make: those of the rounding, and of where the run ends.
Json Named(const Options& o, const TrainingPlan& plan) {
  Json named = Json::Object{{kArithmetic, kArithmeticVersion},
                            {kTensorDegree, o.layout.tensor_parallel_degree},
                            {"the run's length (--max_steps or --num_train_epochs)", plan.steps}};
  if (const Accelerator* gpu = AcceleratorOf(CurrentDevice())) named.Set("the GPU", gpu->Model());
  if (CurrentDevice() != Device::kCpu && o.layout.context_parallel_degree > 1)
    named.Set("--context_parallel_degree", o.layout.context_parallel_degree);
  if (o.spec->callbacks.after_evaluation)
    named.Set("the interval of the evaluations that the callback sees", plan.eval_interval);
  if (o.execution.gradient_sum == "fast")
    named.Set("the layout, which orders fast sums,", LayoutText(o));
  return named;
}

// A sentence for each member that differs.
std::vector<std::string> Changes(const Json& saved, const Json& now) {
  const auto shown = [](const std::string& value) { return value == "null" ? "unset" : value; };
  std::vector<std::string> changes;
  std::set<std::string> seen = {kDetails, kNamed};
  for (const Json* side : {&saved, &now}) {
    for (const auto& [key, value] : side->AsObject()) {
      if (!seen.insert(key).second) continue;
      if (const std::optional<Difference> found = FirstDifference(saved[key], now[key], key)) {
        changes.push_back(absl::StrCat(found->name, " was ", shown(found->first), " and is now ",
                                       shown(found->second)));
      }
    }
  }
  return changes;
}

std::vector<std::string> NamedChanges(Json saved, const Json& now) {
  if (saved[kArithmetic] == now[kArithmetic] &&
      TensorDegreeKeepsBits(saved.Int(kTensorDegree, 0)) &&
      TensorDegreeKeepsBits(now[kTensorDegree].AsInt()))
    saved.Set(kTensorDegree, now[kTensorDegree]);
  return Changes(saved, now);
}

// Each tensor rank's slices of a divided moment start at a place of their own.
int64_t SlicedTensorDegree(const Checkpoint& checkpoint) {
  size_t degree = 1;
  for (const auto& [name, tensor] : checkpoint.tensors().AsObject()) {
    std::set<std::string> starts;
    for (const Json& slice : tensor["slices"].AsArray()) starts.insert(slice["start"].ToString());
    degree = std::max(degree, starts.size());
  }
  return static_cast<int64_t>(degree);
}

// Fills in the groups for a checkpoint that has none, and says what it cannot tell.
void CompleteGroups(const Checkpoint& checkpoint, const Json& settings, Json& saved) {
  Json named = settings[kNamed];
  named.Set(kArithmetic, 1);
  std::vector<std::string> unknown;
  if (saved["--optim"].AsString() == "sgd") {
    unknown.emplace_back(kTensorDegree);
  } else {
    named.Set(kTensorDegree, SlicedTensorDegree(checkpoint));
  }
  if (saved["--gradient_sum"].AsString() == "fast") unknown.emplace_back("the layout");
  for (const auto& [key, value] : settings[kDetails].AsObject()) unknown.push_back(key);
  if (!unknown.empty()) {
    Note(absl::StrCat("The result is that of an unbroken run only if these, which ",
                      checkpoint.folder(),
                      " does not record, are as before: ", absl::StrJoin(unknown, "; ")));
  }
  saved.Set(kDetails, settings[kDetails]);
  saved.Set(kNamed, named);
}

}  // namespace

Json RunSettings(const Setup& setup, const models::LoadedModel& loaded, const Dataset& data,
                 const TrainingPlan& plan, const std::vector<Dataset>& validation) {
  const Options& o = setup.options();
  Json settings = Json::Object{
      {"config.json", ModelSettings(loaded.config)},
      {"the tokenized training data", Describe(data)},
      {"--global_batch_size", o.loop.per_device_train_batch_size * plan.sampler.micro_batches},
      {"--optim", o.optimizer.optim},
      {"--warmup_steps", plan.warmup_steps},
      {kPrecision, PrecisionName(o.precision)},
      {"--device", o.execution.device}};
  if (loaded.adapter) {
    settings.Set("the adapter", loaded.adapter->config);
    settings.Set("the fingerprint of the adapter's base model", loaded.fingerprint.substr(0, 16));
  }
  if (plan.packs)
    settings.Set("--max_seq_length, which --packing fills,", setup.context().max_length);
  if (o.execution.device == "cpu") settings.Set("--isa", kernels::cpu::CurrentIsa());
  const amp::AutocastOptions casts = AutocastOf(o);
  if (casts.dtype != DType::kF32) {
    settings.Set("--amp_custom_white_list", absl::StrJoin(casts.white_list, " "));
    settings.Set("--amp_custom_black_list", absl::StrJoin(casts.black_list, " "));
  }
  const Json flags = ComparedFlags(o);
  for (const auto& [flag, value] : flags.AsObject()) settings.Set(flag, value);
  if (setup.task().has_reference()) {
    settings.Set("the reference, which is the model that the run began with (--model_name_or_path)",
                 loaded.fingerprint.substr(0, 16) +
                     (loaded.adapter ? loaded.adapter->fingerprint.substr(0, 16) : ""));
  }
  // With a constant rate, a longer run is a continuation of a shorter one.
  if (!o.optimizer.lr_scheduler_type.starts_with("constant"))
    settings.Set("the schedule's length (--max_steps or --num_train_epochs)", plan.steps);
  if (o.TracksBest()) {
    settings.Set("--metric_for_best_model", o.output.metric_for_best_model);
    settings.Set("--greater_is_better", o.output.greater_is_better);
    settings.Set("the tokenized validation data", Describe(validation.at(0)));
  }
  settings.Set(kDetails, Details(setup, plan, validation));
  settings.Set(kNamed, Named(o, plan));
  return settings;
}

void AdoptSettings(const Checkpoint& checkpoint, Options& options) {
  options.data.reading = StoredReading(checkpoint.state().Int(kReadingKey, 1), checkpoint.folder());
  if (options.data.reading != Reading::kLatest) {
    Note(checkpoint.folder() +
         " is from an earlier release, so this run reads its data and its model as that did");
  }
  const Json& saved = checkpoint.state()["settings"];
  const int64_t global_batch = saved["--global_batch_size"].AsInt();
  if (!options.Given("gradient_accumulation_steps") && !options.Given("global_batch_size") &&
      global_batch % options.loop.per_device_train_batch_size == 0) {
    options.loop.global_batch_size = global_batch;
    Require(global_batch / options.loop.per_device_train_batch_size % options.DataRanks() == 0,
            checkpoint.folder(), " has ", global_batch / options.loop.per_device_train_batch_size,
            " micro-batches a step, which do not divide among ", options.DataRanks(), " ranks");
  }
  const std::string device = saved.String("--device", "cpu");
  Require(options.Given("device") || device == options.execution.device, checkpoint.folder(),
          " was trained with --device=", device,
          "; give that, or --device=", options.execution.device, " to go on with other rounding");
  if (!options.execution.isa.empty() || device != "cpu" || options.execution.device != "cpu")
    return;
  using kernels::cpu::kIsaWithoutFma;
  if (LacksFma(saved)) options.execution.isa = kIsaWithoutFma;
  Require(LacksFma(saved) || kernels::cpu::SupportedIsas().front() != kIsaWithoutFma,
          checkpoint.folder(), " was trained with fused multiply-adds, which this machine lacks; ",
          "give --isa=", kIsaWithoutFma, " to go on with other rounding");
}

void CheckSettings(const Checkpoint& checkpoint, const Json& settings) {
  Json saved = checkpoint.state()["settings"];
  if (!saved.Has(kNamed)) CompleteGroups(checkpoint, settings, saved);
  std::vector<std::string> named = NamedChanges(saved[kNamed], settings[kNamed]);
  saved.Set("--device", saved.String("--device", "cpu"));
  const auto name_change = [&](const char* flag) {
    named.push_back(absl::StrCat(flag, " was ", saved[flag].AsString(), " and is now ",
                                 settings[flag].AsString()));
  };
  if (saved["--device"].AsString() != settings["--device"].AsString()) {
    name_change("--device");
    if (saved.Bool("--tf32", false)) named.emplace_back("the CPU has no --tf32");
    saved.Set("--tf32", settings["--tf32"]);
  } else if (LacksFma(saved) != LacksFma(settings)) {
    name_change("--isa");
  }
  for (const char* flag : {"--device", "--isa"}) saved.Set(flag, settings[flag]);
  saved.Set(kPrecision, saved.String(kPrecision, "fp32"));
  // Only 16-bit runs have these, and a change of precision is refused by itself.
  for (const char* list : {"--amp_custom_white_list", "--amp_custom_black_list"}) {
    if (saved.Has(list) != settings.Has(list)) saved.Set(list, settings[list]);
  }
  // A flag that is newer than the checkpoint had its default.
  const Json defaults = ComparedFlags({});
  for (const auto& [flag, value] : defaults.AsObject()) {
    if (!saved.Has(flag)) saved.Set(flag, value);
  }
  std::vector<std::string> refused = Changes(saved, settings);
  std::ranges::copy(Changes(saved[kDetails], settings[kDetails]), std::back_inserter(refused));
  Require(refused.empty(), ErrorKind::kFailedPrecondition, "resuming from ", checkpoint.folder(),
          " would change the run: ", absl::StrJoin(refused, "; "),
          refused.size() > 1 ? "; restore them" : "; restore it",
          ", or start a new run with --model_name_or_path=", checkpoint.folder());
  for (const std::string& change : named)
    Note(absl::StrCat("The result may differ from the earlier run's: ", change));
}

}  // namespace lockstep::trainer
