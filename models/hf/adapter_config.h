// PEFT's adapter_config.json. Each key is honoured, or refused by name.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/tokenizer/pattern.h"
#include "io/json.h"
#include "models/head.h"
#include "nn/lora.h"

namespace lockstep::models {

class AdapterConfig {
 public:
  explicit AdapterConfig(Json json);
  explicit AdapterConfig(const nn::LoraOptions& options);

  const Json& json() const { return json_; }

  // Its `targets` are empty where the file has a pattern in place of names.
  const nn::LoraOptions& options() const { return options_; }

  // That of "task_type", if there is one.
  std::optional<Head> head() const { return head_; }

  // Unset for a module that gets no adapter. `is_inner_linear` says that "all-linear" covers it.
  std::optional<nn::LoraOptions> OptionsFor(const std::string& path, bool is_inner_linear) const;

 private:
  using Overrides = std::vector<std::pair<tokenizer::Pattern, Json>>;

  bool IsTarget(const std::string& path, bool is_inner_linear) const;
  bool IsInChosenBlock(const std::string& path) const;

  Json json_;
  nn::LoraOptions options_;
  std::optional<Head> head_;
  std::optional<tokenizer::Pattern> target_pattern_;
  std::optional<tokenizer::Pattern> excluded_pattern_;
  std::vector<std::string> excluded_;
  std::vector<int64_t> blocks_;           // "layers_to_transform"
  std::vector<std::string> block_lists_;  // "layers_pattern"
  Overrides ranks_;
  Overrides alphas_;
};

// Null for a head that PEFT has no "task_type" for.
Json TaskTypeOf(Head head);

}  // namespace lockstep::models
