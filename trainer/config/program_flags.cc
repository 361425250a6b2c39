#include "trainer/config/program_flags.h"

#include <algorithm>
#include <filesystem>

#include "models/hf/weight_files.h"
#include "serving/folder.h"
#include "trainer/config/flag_table.h"
#include "trainer/config/flags.h"
#include "trainer/config/precision.h"
#include "trainer/spec.h"

namespace lockstep::trainer {
namespace {

// The value that takes effect, which for --optimize_cast may follow from other flags.
std::string EffectiveText(const Options& options, std::string_view name) {
  if (name == "optimize_cast") return KeepsWeightCopies(options) ? "true" : "false";
  return FlagText(options, name);
}

void AdoptModel(const ProgramFolder& folder, Options& options) {
  const bool names_model =
      !options.model.model_name_or_path.empty() || !options.model.config_name.empty();
  Require(!names_model || options.command == kTrain,
          "--model_name_or_path has no effect beside --program, which holds the weights");
  if (!names_model)
    (folder.Find(models::kWeightsFile) ? options.model.model_name_or_path
                                       : options.model.config_name) = folder.path();
  const auto is_stored = [&](const std::string& name) { return folder.Find(name).has_value(); };
  if (std::ranges::none_of(Tokenizer::FileNames(), is_stored)) return;
  if (options.model.tokenizer_name.empty()) {
    options.model.tokenizer_name = folder.path();
  } else {
    options.notes.emplace_back(
        "--tokenizer_name replaces the program's own tokenizer. Unless it gives the same ids, the "
        "results mean nothing");
  }
}

}  // namespace

Json DefaultFlags(const Options& options) {
  Json flags = Json::Object();
  for (const std::string& name : options.given) {
    const Flag& flag = *FindFlag(name);
    if (flag.Has(Flag::kNotStored) ||
        (options.command == kInference &&
         (flag.Has(Flag::kNotForInference) || !TakesFlag(kInference, name))))
      continue;
    const std::string text = FlagText(options, name);
    const bool is_path = flag.Has(Flag::kStoredAbsolute) && !text.empty() && !options.spec->read;
    flags.Set(name, is_path ? std::filesystem::absolute(text).string() : text);
  }
  return flags;
}

Json FixedFlags(const Options& options) {
  const int fixed = Flag::kFixed | (options.command == kTrain ? int{Flag::kFixedForTraining} : 0);
  Json flags;
  for (const Flag& flag : AllFlags()) {
    if (flag.Has(fixed)) flags.Set(flag.name, EffectiveText(options, flag.name));
  }
  return flags;
}

void AdoptProgram(Options& options) {
  if (options.model.program.empty()) {
    const std::string& model = options.model.model_name_or_path;
    Require(
        model.empty() || !ProgramFolder::Is(model) || IsFile(JoinPath(model, models::kWeightsFile)),
        model,
        " is a compiled program, and no model; `train`, `eval`, `predict`, `generate` and `chat` "
        "take it as --program");
    return;
  }
  options.stored = std::make_shared<ProgramFolder>(options.model.program);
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
    Require(EffectiveText(given, name) == value.AsString(), "--", name, "=", FlagText(given, name),
            " conflicts with the program, which was compiled ",
            value.AsString().empty() ? "without it"
                                     : absl::StrCat("with --", name, "=", value.AsString()),
            "; leave it out, or compile again");
  }
  for (const auto& [name, value] : folder.manifest()["flags"].AsObject()) {
    if (TakesFlag(options.command, name) && !given.Given(name) &&
        !given.Given(FindFlag(name)->rival))
      SetFlag(options, name, value.AsString());
  }
  options.data.task = folder.manifest()["fixed"].String("task", "");
  AdoptModel(folder, options);
}

void CheckLayoutOfProgram(const Options& options) {
  if (!options.stored || options.command != kTrain) return;
  Require(options.layout.nproc == options.stored->ranks(), options.model.program,
          " was compiled for ", options.stored->ranks(), " ranks, not ", options.layout.nproc);
  const int64_t compiled = options.stored->manifest()["micro_batches"].AsInt();
  Require(options.MicroBatches() == compiled,
          "the program was compiled with --gradient_accumulation_steps=", compiled,
          ", and this run's batch sizes make it ", options.MicroBatches());
}

}  // namespace lockstep::trainer
