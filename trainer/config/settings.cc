#include "trainer/config/settings.h"

#include "core/text.h"
#include "models/transformer/config.h"
#include "trainer/config/saved_flags.h"

namespace lockstep::trainer {

Json ModelSettings(Json config) {
  for (const char* key : {"_name_or_path", "transformers_version", models::kSavedFlagsKey})
    config.Erase(key);
  return config;
}

Json StructureOf(const models::LoadedModel& loaded) {
  const Json& config = loaded.config;
  Json structure = ModelSettings(config);
  for (const char* key : {"id2label", "label2id"}) structure.Erase(key);
  structure.Set("num_labels", models::Config(config).Labels());
  if (loaded.adapter) structure.Set("the adapter", loaded.adapter->config);
  return structure;
}

std::optional<Difference> FirstDifference(const Json& first, const Json& second,
                                          const std::string& name) {
  // First, since looking up each of many labels by its key would be slow.
  if (first == second) return std::nullopt;
  if (!first.Is<Json::Object>() || !second.Is<Json::Object>())
    return Difference{name, Shortened(first.ToString()), Shortened(second.ToString())};
  for (const Json* side : {&first, &second}) {
    for (const auto& [key, value] : side->AsObject()) {
      if (auto found = FirstDifference(first[key], second[key],
                                       name.empty() ? key : absl::StrCat(name, "'s \"", key, "\"")))
        return found;
    }
  }
  return std::nullopt;
}

void CheckSame(const Json& saved, const Json& now) {
  if (const std::optional<Difference> found = FirstDifference(saved, now))
    Fail(found->name, " was ", found->first, " and is now ", found->second);
}

}  // namespace lockstep::trainer
