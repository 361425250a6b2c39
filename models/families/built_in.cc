#include "models/families/built_in.h"

#include "absl/strings/str_join.h"

namespace lockstep::models {

Family TransformerFamily(TransformerSpec (*read)(const Config& config), Family family) {
  family.read = read;
  family.limits = [read](const Config& config) {
    const TransformerSpec spec = read(config);
    return Limits{spec.vocabulary, spec.MostTokens(), spec.token_types,
                  spec.positions_follow_padding ? spec.padding_token : -1};
  };
  family.make = [read, prefix = family.base_prefix](const nn::Place& place, const Config& config,
                                                    Head head) {
    TransformerSpec spec = read(config);
    // An encoder that has no head is the root, as PEFT and sentence-transformers expect.
    if (head == Head::kEmbedding) {
      spec.token_table.erase(0, prefix.size());
      spec.encoder.value().module.name.clear();
    }
    return MakeNetwork(place, spec, config, head);
  };
  return family;
}

Architectures EncoderArchitectures(const std::string& class_name) {
  return {{Head::kMaskedLm, class_name + "ForMaskedLM"},
          {Head::kClassifier, class_name + "ForSequenceClassification"},
          {Head::kTokenClassifier, class_name + "ForTokenClassification"},
          {Head::kEmbedding, class_name + "Model"}};
}

ClassifierSpec PlainClassifier(double dropout) {
  return {.module = {.layers = {{Layer::kDropout, "dropout"}, {Layer::kClassifier, "classifier"}}},
          .dropout = dropout};
}

ClassifierSpec DecoderClassifier() {
  return {.module = {.bias = false, .layers = {{Layer::kClassifier, "score"}}},
          .pooling = Pooling::kLast};
}

bool IsInDecoderClassifier(const std::string& name) { return name == "score.weight"; }

Family BuiltInFamily(const std::string& type) {
  Require(type != "gemma3",
          "\"model_type\" is 'gemma3', which also reads images; Lockstep has its text model, "
          "gemma3_text, which Transformers saves with "
          "AutoModel.from_pretrained(FOLDER).language_model.save_pretrained(NEW_FOLDER)");
  std::vector<std::string> known;
  for (const auto make :
       {BertFamily, DistilBertFamily, ErnieFamily, Ernie45Family, Ernie45MoeFamily, Gemma3Family,
        Gpt2Family, GraniteMoeFamily, LlamaFamily, MistralFamily, MixtralFamily, ModernBertFamily,
        Qwen2Family, Qwen3Family, Qwen3MoeFamily, RobertaFamily, T5Family, XlmRobertaFamily}) {
    Family family = make();
    if (family.type == type) return family;
    known.push_back(family.type);
  }
  Fail("\"model_type\" is ", type.empty() ? "missing" : "'" + type + "'", "; Lockstep has ",
       absl::StrJoin(known, ", "), ", and any other needs its own trainer");
}

}  // namespace lockstep::models
