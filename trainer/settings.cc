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

void CheckSame(const Json& saved, const Json& now, const std::string& name) {
  if (saved.Is<Json::Object>() && now.Is<Json::Object>()) {
    for (const Json* side : {&saved, &now}) {
      for (const auto& [key, value] : side->AsObject())
        CheckSame(saved[key], now[key],
                  name.empty() ? key : absl::StrCat(name, "'s \"", key, "\""));
    }
    return;
  }
  Require(saved == now, name, " was ", Shortened(saved.ToString()), " and is now ",
          Shortened(now.ToString()));
}

}  // namespace lockstep::trainer
