#include "models/hf/adapter_config.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/text.h"
#include "nn/adapter.h"

namespace lockstep::models {
namespace {

using tokenizer::Pattern;

constexpr int64_t kMaxAdapterNames = 4096;  // In one key. Each is tried on every module.

constexpr std::pair<Head, std::string_view> kTaskTypes[] = {
    {Head::kCausalLm, "CAUSAL_LM"},
    {Head::kClassifier, "SEQ_CLS"},
    {Head::kTokenClassifier, "TOKEN_CLS"},
    {Head::kEmbedding, "FEATURE_EXTRACTION"},
    {Head::kSeq2Seq, "SEQ_2_SEQ_LM"}};

constexpr std::string_view kHonouredKeys[] = {
    "alpha_pattern", "base_model_name_or_path", "ensure_weight_tying", "exclude_modules",
    "layers_pattern", "layers_to_transform", "lora_alpha", "lora_dropout", "modules_to_save", "r",
    "rank_pattern", "revision", "target_modules", "task_type", "use_rslora",
    // These change nothing that a trained adapter computes. PEFT too lets a layer's own layout
    // overrule "fan_in_fan_out".
    "auto_mapping", "eva_config", "fan_in_fan_out", "inference_mode", "megatron_core",
    "peft_version", "qalora_group_size", "runtime_config"};

bool IsOff(const Json& value) {
  return value.is_null() || value == Json(false) || value == Json(Json::Array()) ||
         value == Json(Json::Object());
}

bool IsSupported(const std::string& key, const Json& value) {
  if (key == "peft_type") return value == Json("LORA");
  if (key == "bias") return value == Json("none");
  // The other ways to start, such as PiSSA, also change the base model's weights.
  if (key == "init_lora_weights") {
    return value.Is<bool>() || value == Json("gaussian") || value == Json("eva") ||
           value == Json("orthogonal");
  }
  return std::ranges::count(kHonouredKeys, key) != 0 || IsOff(value);
}

void RefuseOtherKeys(const Json& json) {
  const auto check = [](const std::string& key, const Json& value) {
    Require(IsSupported(key, value), ErrorKind::kUnimplemented, "\"", Shortened(key),
            "\": ", Shortened(value.ToString()),
            " is not supported; merge this adapter with PEFT's merge_and_unload()");
  };
  check("peft_type", json["peft_type"]);  // First, since it explains all other keys.
  for (const auto& [key, value] : json.AsObject()) check(key, value);
}

// Calls `read` on each item of a key that holds a list, one item or null.
void ForEachItem(const Json& json, const char* key, const std::function<void(const Json&)>& read) {
  const Json& value = json[key];
  if (value.is_null()) return;
  WithContext(absl::StrCat("\"", key, "\""), [&] {
    if (!value.Is<Json::Array>()) return read(value);
    Require(value.AsArray().size() <= kMaxAdapterNames, "it has over ", kMaxAdapterNames, " items");
    std::ranges::for_each(value.AsArray(), read);
  });
}

std::vector<std::string> NamesAt(const Json& json, const char* key) {
  std::vector<std::string> names;
  ForEachItem(json, key, [&](const Json& name) {
    Require(!name.AsString().empty(), "a name is empty");
    names.push_back(name.AsString());
  });
  return names;
}

Pattern WholePattern(const char* key, std::string_view regex) {
  return WithContext(absl::StrCat("\"", key, "\""),
                     [&] { return Pattern(absl::StrCat("^(?:", regex, ")$")); });
}

bool Matches(const Pattern& pattern, const std::string& path) {
  bool matches = false;
  pattern.Partition(path, [&](std::string_view, bool is_match) { matches = matches || is_match; });
  return matches;
}

std::vector<std::pair<Pattern, Json>> OverridesAt(const Json& json, const char* key) {
  std::vector<std::pair<Pattern, Json>> overrides;
  if (json[key].is_null()) return overrides;
  Require(json[key].Is<Json::Object>() && json[key].AsObject().size() <= kMaxAdapterNames, "\"",
          key, "\" must be an object of at most ", kMaxAdapterNames, " members");
  for (const auto& [name, value] : json[key].AsObject()) {
    Require(value.is_number(), "\"", key, "\" must hold numbers");
    overrides.emplace_back(WholePattern(key, absl::StrCat(R"((?:.*\.)?(?:)", name, ")")), value);
  }
  return overrides;
}

Json ConfigOfOptions(const nn::LoraOptions& options) {
  const auto list = [](std::vector<std::string> names) {
    std::ranges::sort(names);
    return Json::Array(names.begin(), std::unique(names.begin(), names.end()));
  };
  // Some readers of the file take alpha for an integer.
  const bool is_whole = std::abs(options.alpha) < 1e9 && std::trunc(options.alpha) == options.alpha;
  return Json::Object{
      {"peft_type", "LORA"},
      {"r", options.rank},
      {"lora_alpha", is_whole ? Json(static_cast<int64_t>(options.alpha)) : Json(options.alpha)},
      {"lora_dropout", options.dropout},
      {"use_rslora", options.rank_stabilized},
      {"bias", "none"},
      {"target_modules", list(options.targets)},
      {"modules_to_save", options.train_whole.empty() ? Json() : list(options.train_whole)}};
}

}  // namespace

AdapterConfig::AdapterConfig(const nn::LoraOptions& options)
    : AdapterConfig(ConfigOfOptions(options)) {}

AdapterConfig::AdapterConfig(Json json) : json_(std::move(json)) {
  RefuseOtherKeys(json_);
  options_ = {.rank = json_.Int("r", 8),
              .alpha = json_.Double("lora_alpha", 8),
              .dropout = json_.Double("lora_dropout", 0),
              .rank_stabilized = json_.Bool("use_rslora", false),
              .train_whole = NamesAt(json_, "modules_to_save")};
  const Json& targets = json_["target_modules"];
  Require(!targets.is_null(), "\"target_modules\" is missing");
  if (!targets.Is<std::string>()) {
    options_.targets = NamesAt(json_, "target_modules");
  } else if (absl::EqualsIgnoreCase(targets.AsString(), nn::kAllLinear)) {
    options_.targets = {nn::kAllLinear};
  } else {
    target_pattern_ = WholePattern("target_modules", targets.AsString());
  }
  if (const Json& excluded = json_["exclude_modules"]; excluded.Is<std::string>()) {
    excluded_pattern_ = WholePattern("exclude_modules", excluded.AsString());
  } else {
    excluded_ = NamesAt(json_, "exclude_modules");
  }
  ForEachItem(json_, "layers_to_transform", [&](const Json& i) { blocks_.push_back(i.AsInt()); });
  Require(blocks_.empty() || !targets.Is<std::string>(),
          "\"layers_to_transform\" needs a list of \"target_modules\"");
  block_lists_ = NamesAt(json_, "layers_pattern");
  ranks_ = OverridesAt(json_, "rank_pattern");
  alphas_ = OverridesAt(json_, "alpha_pattern");
  if (const std::string task = json_.String("task_type", ""); !task.empty()) {
    const auto* found =
        std::ranges::find(kTaskTypes, task, &std::pair<Head, std::string_view>::second);
    Require(found != std::end(kTaskTypes), ErrorKind::kUnimplemented, "\"task_type\": \"",
            Shortened(task), "\" is not supported");
    head_ = found->first;
  }
}

// A block's index is the first number in the path, or the one after a name of "layers_pattern".
bool AdapterConfig::IsInChosenBlock(const std::string& path) const {
  const std::vector<std::string_view> parts = absl::StrSplit(path, '.');
  for (size_t i = 1; i + 1 < parts.size(); ++i) {
    int64_t index = 0;
    const std::string_view before(path.data(), parts[i - 1].end());
    if (absl::SimpleAtoi(parts[i], &index) &&
        (block_lists_.empty() ? i >= 2 : nn::IsNamedBy(before, block_lists_)))
      return std::ranges::count(blocks_, index) != 0;
  }
  return false;
}

bool AdapterConfig::IsTarget(const std::string& path, bool is_inner_linear) const {
  if (nn::IsNamedBy(path, excluded_) || (excluded_pattern_ && Matches(*excluded_pattern_, path)))
    return false;
  if (target_pattern_) return Matches(*target_pattern_, path);
  if (std::ranges::count(options_.targets, path) != 0) return true;
  if (std::ranges::count(options_.targets, nn::kAllLinear) != 0 && is_inner_linear) return true;
  return nn::IsNamedBy(path, options_.targets) && (blocks_.empty() || IsInChosenBlock(path));
}

std::optional<nn::LoraOptions> AdapterConfig::OptionsFor(const std::string& path,
                                                         bool is_inner_linear) const {
  if (!IsTarget(path, is_inner_linear)) return std::nullopt;
  const auto first_of = [&](const Overrides& overrides, const Json& fallback) {
    const auto found =
        std::ranges::find_if(overrides, [&](const auto& one) { return Matches(one.first, path); });
    return found == overrides.end() ? fallback : found->second;
  };
  return nn::LoraOptions{.rank = first_of(ranks_, options_.rank).AsInt(),
                         .alpha = first_of(alphas_, options_.alpha).AsDouble(),
                         .dropout = options_.dropout,
                         .rank_stabilized = options_.rank_stabilized};
}

Json TaskTypeOf(Head head) {
  const auto* found =
      std::ranges::find(kTaskTypes, head, &std::pair<Head, std::string_view>::first);
  return found == std::end(kTaskTypes) ? Json() : Json(found->second);
}

}  // namespace lockstep::models
