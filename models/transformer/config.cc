#include "models/transformer/config.h"

#include "core/text.h"
#include "ops/ops.h"

namespace lockstep::models {

int64_t Config::Size(std::string_view key, int64_t fallback, int64_t limit) const {
  const int64_t size = json_.Int(key, fallback);
  Require(size >= 1 && size <= limit, "\"", key, "\" must be from 1 to ", limit, ", not ", size);
  return size;
}

double Config::NonNegative(std::string_view key, double fallback) const {
  const double value = json_.Double(key, fallback);
  Require(value >= 0, "\"", key, "\" cannot be negative");
  return value;
}

double Config::Rate(std::string_view key, double fallback) const {
  const double rate = NonNegative(key, fallback);
  Require(rate <= 1, "\"", key, "\" must be from 0 to 1, not ", rate);
  return rate;
}

int64_t Config::Labels() const {
  const Json& names = json_[json_["id2label"].is_null() ? "label2id" : "id2label"];
  if (names.is_null() || names.AsObject().empty()) return Size("num_labels", 2, 1 << 20);
  return std::ssize(names.AsObject());
}

void Config::Only(std::string_view key, const Json& supported) const {
  const Json& value = json_[key];
  if (value.is_null() || value == supported) return;
  Fail("\"", key, "\": ", Shortened(value.ToString()), " is not supported");
}

void Config::OnlyPlain(const Json& causal, bool has_encoder_and_decoder) const {
  OnlyPlainOrWindowed(causal, has_encoder_and_decoder);
  OnlyFullAttention();
}

void Config::OnlyPlainOrWindowed(const Json& causal, bool has_encoder_and_decoder) const {
  Only("is_causal", causal);
  Only("is_encoder_decoder", has_encoder_and_decoder);
  Only("attention_chunk_size", {});
  Only("per_layer_config", Json::Object());
  Only("configuration_files", Json::Array());
  Only("transformers_weights", "model.safetensors");
}

void Config::OnlyFullAttention() const {
  Only("sliding_window", {});
  if (const Json& types = json_["layer_types"]; types.Is<Json::Array>())
    Only("layer_types", Json::Array(types.AsArray().size(), "full_attention"));
}

int64_t Config::HeadWidth(int64_t width, int64_t heads) {
  Require(width % heads == 0, "the ", heads, " attention heads do not divide the width of ", width);
  return width / heads;
}

void RenameKeys(Json& config, std::initializer_list<std::pair<const char*, const char*>> names) {
  for (const auto& [from, to] : names) {
    if (config.Has(from)) config.Set(to, config[from]);
    config.Erase(from);
  }
}

void SetLabels(Json& config, const std::vector<std::string>& names, bool regression) {
  Json::Object by_id;
  Json::Object by_name;
  for (const std::string& name : names) {
    by_name.emplace_back(name, by_id.size());
    by_id.emplace_back(absl::StrCat(by_id.size()), name);
  }
  config.Set("id2label", std::move(by_id));
  config.Set("label2id", std::move(by_name));
  config.Set("problem_type", regression ? "regression" : "single_label_classification");
  config.Erase("num_labels");
}

void CountPaddingFromStart(Json& config, int64_t vocabulary) {
  if (const int64_t padding = config.Int("pad_token_id", 0); padding < 0)
    config.Set("pad_token_id", vocabulary + padding);
}

Activation ActivationNamed(std::string_view name) {
  if (name == "gelu" || name == "gelu_python") return Gelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return GeluTanh;
  if (name == "relu") return Relu;
  if (name == "silu" || name == "swish") return Silu;
  if (name == "tanh") return Tanh;
  Fail("the activation '", name, "' is not supported");
}

}  // namespace lockstep::models
