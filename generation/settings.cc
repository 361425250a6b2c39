#include "generation/settings.h"

#include <algorithm>
#include <cmath>
#include <variant>

#include "core/text.h"

namespace lockstep {
namespace {

enum class Applies : uint8_t { kAlways, kToSampling, kToBeams };

using O = GenerateOptions;

struct Setting {
  const char* name;
  Json neutral;  // Besides null, the value that asks for nothing.
  Applies applies = Applies::kAlways;
  // Unset if Lockstep lacks it.
  std::variant<std::monostate, int64_t O::*, double O::*, bool O::*, std::vector<std::string> O::*>
      field;
};

std::vector<Setting> Settings() {
  using enum Applies;
  const Json none = Json::Array();
  return {{"do_sample", false},
          {"temperature", 1, kToSampling, &O::temperature},
          {"top_k", 0, kToSampling, &O::top_k},
          {"top_p", 1, kToSampling, &O::top_p},
          {"min_p", 0, kToSampling, &O::min_p},
          {"top_h", {}, kToSampling},
          {"typical_p", 1, kToSampling},
          {"epsilon_cutoff", 0, kToSampling},
          {"eta_cutoff", 0, kToSampling},
          {"num_beams", 1, kAlways, &O::num_beams},
          {"early_stopping", false, kToBeams, &O::early_stopping},
          {"length_penalty", 1, kToBeams, &O::length_penalty},
          {"num_beam_groups", 1, kToBeams},
          {"diversity_penalty", 0, kToBeams},
          {"max_length", {}, kAlways, &O::max_length},
          {"max_new_tokens", {}, kAlways, &O::max_new_tokens},
          {"min_length", 0, kAlways, &O::min_length},
          {"min_new_tokens", 0, kAlways, &O::min_new_tokens},
          {"max_time"},
          {"stop_strings", none, kAlways, &O::stop},
          {"repetition_penalty", 1, kAlways, &O::repetition_penalty},
          {"encoder_repetition_penalty", 1},
          {"no_repeat_ngram_size", 0, kAlways, &O::no_repeat_ngram_size},
          {"encoder_no_repeat_ngram_size", 0},
          {"exponential_decay_length_penalty"},
          {"bad_words_ids", none},
          {"suppress_tokens", none},
          {"begin_suppress_tokens", none},
          {"sequence_bias", none},
          {"force_words_ids", none},
          {"constraints", none},
          {"forced_bos_token_id"},
          {"force_bos_token_to_be_generated", false},
          {"forced_eos_token_id"},
          {"remove_invalid_values", false},
          {"token_healing", false},
          {"guidance_scale", 1},
          {"penalty_alpha", 0},
          {"dola_layers"},
          {"watermarking_config"},
          {"assistant_ensemble_weight"},
          {"num_return_sequences", 1}};
}

bool IsAsked(const Setting& setting, const Json& file, SearchKind kind) {
  const Json& value = file[setting.name];
  return !value.is_null() && value != setting.neutral &&
         (setting.applies != Applies::kToSampling || kind.samples) &&
         (setting.applies != Applies::kToBeams || kind.has_beams);
}

struct FieldSetter {
  void operator()(std::monostate /*lacking*/) const {
    Fail(ErrorKind::kUnimplemented, "Lockstep lacks this setting; remove it");
  }
  void operator()(int64_t O::* field) const { options.*field = value.AsInt(); }
  void operator()(double O::* field) const { options.*field = value.AsDouble(); }
  void operator()(bool O::* field) const { options.*field = value.AsBool(); }
  void operator()(std::vector<std::string> O::* field) const {
    for (const Json& text : value.Is<Json::Array>() ? value.AsArray() : Json::Array{value})
      (options.*field).push_back(text.AsString());
  }

  const Json& value;
  GenerateOptions& options;
};

}  // namespace

void CheckOptions(const GenerateOptions& o) {
  constexpr int64_t kMostBeams = 1024;
  Require(o.max_new_tokens >= (o.max_length > 0 ? 0 : 1), "max_new_tokens must be at least 1, not ",
          o.max_new_tokens);
  Require(o.temperature >= 0 && std::isfinite(o.temperature),
          "temperature must be finite and at least 0, not ", o.temperature);
  Require(o.top_k >= 0, "top_k must be at least 0, not ", o.top_k);
  Require(o.top_p > 0 && o.top_p <= 1, "top_p must be above 0 and at most 1, not ", o.top_p);
  Require(o.min_p >= 0 && o.min_p <= 1, "min_p must be from 0 to 1");
  Require(
      o.temperature > 0 || (o.top_k == 0 && o.top_p == 1 && o.min_p == 0),
      "top_k and top_p have no effect at a temperature of 0, which is greedy, and nor has min_p");
  Require(o.repetition_penalty >= 1e-6 && o.repetition_penalty <= 1e6,
          "repetition_penalty must be from 1e-6 to 1e6");
  Require(std::min({o.no_repeat_ngram_size, o.min_new_tokens, o.min_length, o.max_length}) >= 0,
          "no_repeat_ngram_size, min_new_tokens, min_length and max_length cannot be negative");
  Require(std::ranges::none_of(o.stop, &std::string::empty), "a stop string cannot be empty");
  Require(o.num_beams >= 1 && o.num_beams <= kMostBeams, "num_beams must be from 1 to ",
          kMostBeams);
  Require(o.num_beams == 1 || o.temperature == 0, ErrorKind::kUnimplemented,
          "beam search does not sample; give num_beams=1, or a temperature of 0");
  Require(std::abs(o.length_penalty) <= 16, "length_penalty must be from -16 to 16");
  Require(o.num_beams > 1 || (o.length_penalty == 1 && !o.early_stopping),
          "length_penalty and early_stopping have no effect without num_beams");
}

std::vector<int32_t> ConfiguredIds(const Json& config, const Json& generation_config,
                                   const char* key, int64_t vocabulary) {
  const Json& value = (generation_config[key].is_null() ? config : generation_config)[key];
  std::vector<int32_t> ids;
  if (value.is_null()) return ids;
  for (const Json& item : value.Is<Json::Array>() ? value.AsArray() : Json::Array{value}) {
    const int64_t id = WithContext(key, [&] { return item.AsInt(); });
    if (id >= 0 && id < vocabulary) ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

SearchKind SearchKind::Of(const Json& file) {
  return {file["do_sample"] == Json(true),
          !file["num_beams"].is_null() && file["num_beams"] != Json(1)};
}

Json::Object AskedSettings(const Json& file, SearchKind kind) {
  Json::Object asked;
  for (const Setting& setting : Settings()) {
    if (IsAsked(setting, file, kind)) asked.emplace_back(setting.name, file[setting.name]);
  }
  return asked;
}

GenerateOptions ConfiguredOptions(const Json& file, SearchKind kind, int64_t usual_length) {
  constexpr int64_t kTopKOfTransformers = 50;
  GenerateOptions options{.max_new_tokens = usual_length};
  if (kind.samples) {
    options.temperature = 1;
    if (file["top_k"].is_null()) options.top_k = kTopKOfTransformers;
  }
  for (const Setting& setting : Settings()) {
    if (!IsAsked(setting, file, kind)) continue;
    const Json& value = file[setting.name];
    WithContext(absl::StrCat("the generation setting \"", setting.name,
                             "\": ", Shortened(value.ToString())),
                [&] {
                  if (std::string_view(setting.name) == "do_sample") {
                    value.AsBool();  // The kind has it.
                  } else {
                    std::visit(FieldSetter{value, options}, setting.field);
                  }
                });
  }
  if (options.max_length > 0 && file["max_new_tokens"].is_null()) options.max_new_tokens = 0;
  if (!file["min_new_tokens"].is_null()) options.min_length = 0;
  return options;
}

}  // namespace lockstep
