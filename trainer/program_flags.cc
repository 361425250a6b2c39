#include "trainer/program_flags.h"

#include <algorithm>
#include <filesystem>

#include "models/weight_files.h"
#include "runtime/folder.h"
#include "trainer/flags.h"
#include "trainer/spec.h"

namespace lockstep::trainer {
namespace {

using Names = std::vector<std::string_view>;

bool Among(std::string_view name, const Names& names) {
  return std::ranges::count(names, name) != 0;
}

// One spelling for each value.
std::string Canonical(const Options& options, std::string_view name) {
  std::string text = FlagText(options, name);
  if (name == "optim" && text != "sgd") return "adamw";
  return name == "device" && text == "gpu" ? "cuda" : text;
}

// Of two flags that say one thing, a given one replaces both defaults.
bool IsOverridden(const Options& options, std::string_view name) {
  for (const Names& rivals :
       {Names{"max_steps", "num_train_epochs"}, Names{"warmup_steps", "warmup_ratio"},
        Names{"global_batch_size", "gradient_accumulation_steps"}}) {
    if (Among(name, rivals)) return options.Given(rivals[0]) || options.Given(rivals[1]);
  }
  return options.Given(name);
}

void AdoptModel(const ProgramFolder& folder, Options& options) {
  const bool names_model = !options.model_name_or_path.empty() || !options.config_name.empty();
  Require(!names_model || options.command == kTrain,
          "--model_name_or_path has no effect beside --program, which holds the weights");
  if (!names_model)
    (folder.Find(models::kWeightsFile) ? options.model_name_or_path : options.config_name) =
        folder.path();
  const auto is_stored = [&](const std::string& name) { return folder.Find(name).has_value(); };
  if (options.tokenizer_name.empty() && std::ranges::any_of(Tokenizer::FileNames(), is_stored))
    options.tokenizer_name = folder.path();
}

}  // namespace

Json DefaultFlags(const Options& options) {
  Json flags = Json::Object();
  for (const std::string& name : options.given) {
    if (Among(name, {"for", "model_name_or_path", "config_name", "tokenizer_name", "output_dir",
                     "overwrite_output_dir", "dump_passes"}))
      continue;
    // For inference these served only to make a new head, and to fold constants.
    if (options.command == kExport && Among(name, {"seed", "threads", "isa"})) continue;
    const std::string text = FlagText(options, name);
    const bool is_path =
        !text.empty() && !options.spec->read &&
        Among(name, {"train_file", "validation_file", "data_dir", "cache_dir", "offload_dir"});
    flags.Set(name, is_path ? std::filesystem::absolute(text).string() : text);
  }
  return flags;
}

Json FixedFlags(const Options& options) {
  Names names = {"mode",
                 "task",
                 "device",
                 "fp16",
                 "bf16",
                 "fp16_opt_level",
                 "amp_custom_white_list",
                 "amp_custom_black_list",
                 "tensor_parallel_degree",
                 "pipeline_parallel_degree",
                 "optimize_cast"};
  if (options.command == kTrain) {
    names.insert(names.end(), {"nproc", "pipeline_schedule", "virtual_pp_degree", "pipeline_split",
                               "sharding", "sharding_parallel_degree", "recompute",
                               "optimize_offload", "gradient_sum", "optim", "weight_decay",
                               "adam_beta1", "adam_beta2", "adam_epsilon", "max_grad_norm"});
  }
  Json flags;
  for (const std::string_view name : names) flags.Set(name, Canonical(options, name));
  return flags;
}

void AdoptProgram(Options& options) {
  if (options.program.empty()) return;
  options.stored = std::make_shared<ProgramFolder>(options.program);
  const ProgramFolder& folder = *options.stored;
  const std::string wanted = options.command == kTrain ? "training" : "inference";
  Require(folder.kind() != "function", folder.path(),
          " is a function that SaveProgram wrote; run it with the runtime library");
  Require(folder.kind() == wanted, folder.path(), " was compiled for ", folder.kind(),
          ", and this command needs --for=", wanted);
  RefuseFlags(options, {"dump_passes"},
              "with --program, which has been through its passes; use `lockstep inspect`");
  const Options given = options;
  for (const auto& [name, value] : folder.manifest()["fixed"].AsObject()) {
    if (!given.Given(name)) continue;
    Require(Canonical(given, name) == value.AsString(), "--", name, "=", FlagText(given, name),
            " conflicts with the program, which was compiled ",
            value.AsString().empty() ? "without it"
                                     : absl::StrCat("with --", name, "=", value.AsString()),
            "; leave it out, or compile again");
  }
  for (const auto& [name, value] : folder.manifest()["flags"].AsObject()) {
    if (TakesFlag(options.command, name) && !IsOverridden(given, name))
      SetFlag(options, name, value.AsString());
  }
  options.task = folder.manifest()["fixed"].String("task", "");
  AdoptModel(folder, options);
}

void CheckLayoutOfProgram(const Options& options) {
  if (!options.stored || options.command != kTrain) return;
  Require(options.nproc == options.stored->ranks(), options.program, " was compiled for ",
          options.stored->ranks(), " ranks, not ", options.nproc);
  const int64_t compiled = options.stored->manifest()["micro_batches"].AsInt();
  Require(options.MicroBatches() == compiled,
          "the program was compiled with --gradient_accumulation_steps=", compiled,
          ", and this run's batch sizes make it ", options.MicroBatches());
}

}  // namespace lockstep::trainer
