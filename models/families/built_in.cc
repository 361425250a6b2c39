#include "models/families/built_in.h"

#include "absl/strings/str_join.h"

namespace lockstep::models {

Family TransformerFamily(TransformerSpec (*read)(const Config& config), Family family) {
  family.limits = [read](const Config& config) {
    const TransformerSpec spec = read(config);
    return Limits{spec.vocabulary, spec.rotary ? spec.rotary->positions() : spec.positions,
                  spec.token_types};
  };
  family.make = [read](const nn::Place& place, const Config& config, Head head) {
    return MakeNetwork(place, read(config), config, head);
  };
  return family;
}

Family BuiltInFamily(const std::string& type) {
  Require(type != "gemma3",
          "\"model_type\" is 'gemma3', which also reads images; Lockstep has its text model, "
          "gemma3_text, which Transformers saves with "
          "AutoModel.from_pretrained(FOLDER).language_model.save_pretrained(NEW_FOLDER)");
  std::vector<std::string> known;
  for (const auto make : {BertFamily, ErnieFamily, Ernie45Family, Gemma3Family, Gpt2Family,
                          LlamaFamily, MistralFamily, Qwen2Family, Qwen3Family, T5Family}) {
    Family family = make();
    if (family.type == type) return family;
    known.push_back(family.type);
  }
  Fail("\"model_type\" is ", type.empty() ? "missing" : "'" + type + "'", "; Lockstep has ",
       absl::StrJoin(known, ", "), ", and any other needs its own trainer");
}

}  // namespace lockstep::models
