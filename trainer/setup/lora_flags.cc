#include "trainer/setup/lora_flags.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "core/text.h"
#include "nn/adapter.h"
#include "trainer/config/flags.h"

namespace lockstep::trainer {
namespace {

constexpr char kAdapterAdvice[] =
    "; leave it out to go on with the adapter, or merge that with `lockstep export` and start from "
    "the result";

std::vector<std::string> ModulesIn(const std::string& list) {
  return absl::StrSplit(list, absl::ByAnyChar(" ,"), absl::SkipEmpty());
}

void AdoptStoredAdapter(const nn::LoraOptions& stored, Options& options) {
  const Options given = options;
  options.adapter.use_peft = true;
  options.adapter.lora_r = stored.rank;
  options.adapter.lora_alpha = stored.alpha;
  options.adapter.lora_dropout = stored.dropout;
  options.adapter.use_rslora = stored.rank_stabilized;
  for (const char* flag : {"use_peft", "lora_r", "lora_alpha", "lora_dropout", "use_rslora"}) {
    Require(!given.Given(flag) || FlagText(given, flag) == FlagText(options, flag), "--", flag, "=",
            FlagText(given, flag), " conflicts with the adapter ", given.model.model_name_or_path,
            ", which has ", FlagText(options, flag), kAdapterAdvice);
  }
  for (const std::string& name : ModulesIn(options.adapter.lora_modules_to_save)) {
    Require(std::ranges::count(stored.train_whole, name) != 0, "--lora_modules_to_save conflicts ",
            "with the adapter, which does not hold '", Shortened(name), "'", kAdapterAdvice);
  }
}

}  // namespace

void SettleLoraFlags(models::ModelSource& source, Options& options) {
  if (const models::AdapterConfig* stored = source.adapter())
    return AdoptStoredAdapter(stored->options(), options);
  const AdapterFlags& flags = options.adapter;
  if (!flags.use_peft) {
    return RefuseFlags(options,
                       {"lora_r", "lora_alpha", "lora_dropout", "use_rslora", "lora_target_modules",
                        "lora_modules_to_save"},
                       "without --use_peft");
  }
  source.AddLora({.rank = flags.lora_r,
                  .alpha = flags.lora_alpha,
                  .dropout = flags.lora_dropout,
                  .rank_stabilized = flags.use_rslora,
                  .targets = ModulesIn(flags.lora_target_modules),
                  .train_whole = ModulesIn(flags.lora_modules_to_save)});
}

void CheckLoraTargets(const Options& options, const models::LoadedModel& loaded) {
  if (!loaded.adapter || options.adapter.lora_target_modules.empty()) return;
  nn::LoraOptions given = models::AdapterConfig(loaded.adapter->config).options();
  given.targets = ModulesIn(options.adapter.lora_target_modules);
  Require(nn::LoraTargets(*loaded.model, given) == nn::AdaptedLayers(*loaded.model),
          "--lora_target_modules conflicts with the adapter, which has ",
          Shortened(loaded.adapter->config["target_modules"].ToString()), kAdapterAdvice);
}

}  // namespace lockstep::trainer
