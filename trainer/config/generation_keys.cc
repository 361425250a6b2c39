#include "trainer/config/generation_keys.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "core/text.h"
#include "generation/settings.h"
#include "trainer/config/flags.h"

namespace lockstep::trainer {
namespace {

bool FlagsSample(const Options& o) {
  return o.Given("top_p") || o.generation.top_k > 0 || o.generation.min_p > 0;
}

SearchKind KindOfSearch(const Options& o, const Json& file) {
  const SearchKind asked = SearchKind::Of(file);
  return {o.Given("temperature") ? o.generation.temperature > 0 : asked.samples || FlagsSample(o),
          o.Given("num_beams") ? o.generation.num_beams > 1 : asked.has_beams};
}

bool FlagReplaces(const Options& o, const std::string& key) {
  if (key == "do_sample") return o.Given("temperature") || o.Given("top_k") || FlagsSample(o);
  if (key == "max_length" || key == "max_new_tokens")
    return o.Given("max_new_tokens") || o.Given("max_target_length");
  if (key == "min_length") return o.Given("min_new_tokens");
  return o.Given(key == "stop_strings" ? "stop" : key);
}

}  // namespace

GenerateOptions GenerateOptionsOf(const Options& options, const Json& config,
                                  const Json& generation_config, int64_t usual_length) {
  const GenerationFlags& flags = options.generation;
  GenerateOptions result{.max_new_tokens = usual_length,
                         .temperature = FlagsSample(options) ? 1.0 : 0.0};
  if (flags.use_generation_config) {
    Json file = SettingsFile(config, generation_config);
    const SearchKind kind = KindOfSearch(options, file);
    for (const auto& [key, value] : AskedSettings(file, kind)) {
      if (FlagReplaces(options, key)) file.Erase(key);
    }
    result = ConfiguredOptions(file, kind, usual_length);
  }
  const auto take = [&](const char* name, auto& option, const auto& flag) {
    if (options.Given(name)) option = flag;
  };
  take("max_new_tokens", result.max_new_tokens, flags.max_new_tokens);
  take("min_new_tokens", result.min_new_tokens, flags.min_new_tokens);
  take("temperature", result.temperature, flags.temperature);
  take("top_k", result.top_k, flags.top_k);
  take("top_p", result.top_p, flags.top_p);
  take("min_p", result.min_p, flags.min_p);
  take("repetition_penalty", result.repetition_penalty, flags.repetition_penalty);
  take("no_repeat_ngram_size", result.no_repeat_ngram_size, flags.no_repeat_ngram_size);
  take("stop", result.stop, RepeatedTexts(flags.stop));
  take("num_beams", result.num_beams, flags.num_beams);
  take("length_penalty", result.length_penalty, flags.length_penalty);
  result.seed = options.loop.seed;
  if (flags.use_generation_config)
    WithContext("with the model's settings, from --use_generation_config",
                [&] { CheckOptions(result); });
  return result;
}

std::string UnappliedGenerationKeys(const Options& options, const Json& config,
                                    const Json& generation_config) {
  if (options.generation.use_generation_config) return "";
  const Json& file = SettingsFile(config, generation_config);
  std::vector<std::string> unapplied;
  for (const auto& [key, value] : AskedSettings(file, KindOfSearch(options, file))) {
    if (!FlagReplaces(options, key))
      unapplied.push_back(absl::StrCat("\"", key, "\": ", Shortened(value.ToString())));
  }
  if (unapplied.empty()) return "";
  return absl::StrCat("Not applied from ",
                      generation_config.is_null() ? "config.json" : "generation_config.json",
                      " without --use_generation_config: ", absl::StrJoin(unapplied, ", "));
}

}  // namespace lockstep::trainer
