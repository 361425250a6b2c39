// Checking GenerateOptions, and reading them from a model's generation_config.json.
#pragma once

#include "generation/options.h"
#include "io/json.h"

namespace lockstep {

// Throws if a setting is out of range, or would have no effect.
void CheckOptions(const GenerateOptions& options);

// A special token's ids that the model has, from generation_config.json, or else config.json.
std::vector<int32_t> ConfiguredIds(const Json& config, const Json& generation_config,
                                   const char* key, int64_t vocabulary);

// A model without a generation_config.json has its settings in config.json.
inline const Json& SettingsFile(const Json& config, const Json& generation_config) {
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): as with std::max.
  return generation_config.is_null() ? config : generation_config;
}

// The kind of search, which decides what other settings count.
struct SearchKind {
  static SearchKind Of(const Json& file);

  bool samples;
  bool has_beams;
};

// The members of `file` that would change the text of such a search.
Json::Object AskedSettings(const Json& file, SearchKind kind);

// The options that `file` asks for. Where it sets no length, max_new_tokens is `usual_length`.
// Throws, naming the key, if Lockstep lacks a setting.
GenerateOptions ConfiguredOptions(const Json& file, SearchKind kind, int64_t usual_length);

}  // namespace lockstep
