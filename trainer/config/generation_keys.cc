#include "trainer/config/generation_keys.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "core/text.h"

namespace lockstep::trainer {
namespace {

enum class Applies : uint8_t { kAlways, kToSampling, kToBeams };

struct GenerationKey {
  const char* name;
  Json neutral;  // Besides null, the value that asks for nothing.
  Applies applies = Applies::kAlways;
  std::vector<std::string_view> flags;  // Any of these replaces it.
};

std::vector<GenerationKey> GenerationKeys() {
  using enum Applies;
  const Json none = Json::Array();
  return {{"do_sample", false, kAlways, {"temperature", "top_k", "top_p"}},
          {"temperature", 1, kToSampling, {"temperature"}},
          {"top_k", 0, kToSampling, {"top_k"}},
          {"top_p", 1, kToSampling, {"top_p"}},
          {"min_p", 0, kToSampling},
          {"top_h", {}, kToSampling},
          {"typical_p", 1, kToSampling},
          {"epsilon_cutoff", 0, kToSampling},
          {"eta_cutoff", 0, kToSampling},
          {"num_beams", 1},
          {"early_stopping", false, kToBeams},
          {"length_penalty", 1, kToBeams},
          {"num_beam_groups", 1, kToBeams},
          {"diversity_penalty", 0, kToBeams},
          {"max_length", {}, kAlways, {"max_new_tokens", "max_target_length"}},
          {"max_new_tokens", {}, kAlways, {"max_new_tokens", "max_target_length"}},
          {"min_length", 0},
          {"min_new_tokens", 0},
          {"max_time"},
          {"stop_strings", none},
          {"repetition_penalty", 1},
          {"encoder_repetition_penalty", 1},
          {"no_repeat_ngram_size", 0},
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

}  // namespace

std::string UnappliedGenerationKeys(const Options& options, const Json& config,
                                    const Json& generation_config) {
  const Json& asked = generation_config.is_null() ? config : generation_config;
  const bool samples =
      options.Given("temperature")
          ? options.generation.temperature > 0
          : asked["do_sample"] == Json(true) || options.Given("top_k") || options.Given("top_p");
  const bool beams = !asked["num_beams"].is_null() && asked["num_beams"] != Json(1);
  std::vector<std::string> unapplied;
  for (const GenerationKey& key : GenerationKeys()) {
    const Json& value = asked[key.name];
    if (value.is_null() || value == key.neutral ||
        (key.applies == Applies::kToSampling && !samples) ||
        (key.applies == Applies::kToBeams && !beams) ||
        std::ranges::any_of(key.flags, [&](std::string_view flag) { return options.Given(flag); }))
      continue;
    unapplied.push_back(absl::StrCat("\"", key.name, "\": ", Shortened(value.ToString())));
  }
  if (unapplied.empty()) return "";
  return absl::StrCat("Not applied from ",
                      generation_config.is_null() ? "config.json" : "generation_config.json",
                      ", since only flags say how to generate: ", absl::StrJoin(unapplied, ", "));
}

}  // namespace lockstep::trainer
