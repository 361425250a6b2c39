#include "trainer/settings.h"

#include "core/text.h"
#include "models/config.h"

namespace lockstep::trainer {

Json ModelSettings(Json config) {
  for (const char* key : {"_name_or_path", "transformers_version"}) config.Erase(key);
  return config;
}

Json StructureOf(const Json& config) {
  Json structure = ModelSettings(config);
  for (const char* key : {"id2label", "label2id"}) structure.Erase(key);
  structure.Set("num_labels", models::Config(config).Labels());
  return structure;
}

std::optional<Difference> FirstDifference(const Json& first, const Json& second,
                                          const std::string& name) {
  if (!first.Is<Json::Object>() || !second.Is<Json::Object>()) {
    if (first == second) return std::nullopt;
    return Difference{name, Shortened(first.ToString()), Shortened(second.ToString())};
  }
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
