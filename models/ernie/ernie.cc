#include "models/ernie/ernie.h"

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "models/ernie/encoder.h"
#include "models/ernie/sharding.h"
#include "models/sequence.h"

namespace lockstep::models {
namespace {

using ernie::Settings;

class TokenHead : public nn::Module {
 public:
  TokenHead(const nn::Place& place, const Settings& s, const Tensor& token_table)
      : Module(place),
        dense_(Child("transform.dense"), s.width, s.width, s.Projection()),
        activation_(s.activation),
        norm_(Child("transform.LayerNorm"), s.width, s.epsilon) {
    const bool tied = s.c.Flag("tie_word_embeddings", true);
    weight_ = tied ? token_table
                   : AddParameter("decoder.weight", token_table.shape(), nn::Normal(s.deviation));
    bias_ = AddParameter(tied ? "bias" : "decoder.bias", {s.vocabulary}, nn::Constant(0));
  }

  Tensor operator()(const Tensor& x) const {
    const ModuleScope scope = Enter();
    return Linear(norm_(activation_(dense_(x))), weight_, bias_);
  }

 private:
  nn::Linear dense_;
  Activation activation_;
  nn::LayerNorm norm_;
  Tensor weight_;
  Tensor bias_;
};

class Ernie final : public Model {
 public:
  Ernie(const nn::Place& place, const Settings& s, Head head)
      : Model(place),
        encoder_(Child(s.type), s),
        dropout_(Child("dropout"),
                 head == Head::kClassifier ? s.c.Rate("classifier_dropout", s.dropout) : 0) {
    if (head != Head::kClassifier)
      tokens_.emplace(Child("cls.predictions"), s, encoder_.token_table());
    if (head == Head::kMaskedLm) return;
    pooler_.emplace(Child(s.type + ".pooler.dense"), s.width, s.width, s.Projection());
    classes_.emplace(Child(tokens_ ? "cls.seq_relationship" : "classifier"), s.width,
                     tokens_ ? 2 : s.c.Labels(), s.Projection());
  }

  TensorMap Forward(const TensorMap& inputs) const override {
    Tensor x = encoder_(inputs);
    TensorMap outputs;
    if (pooler_ && classes_) {
      outputs[tokens_ ? "order_logits" : "logits"] =
          (*classes_)(dropout_(Tanh((*pooler_)(AtPosition(x, 0)))));
    }
    if (tokens_) {
      if (inputs.contains("label_positions"))
        x = Embedding(Reshape(x, {-1, x.dim(2)}), inputs.at("label_positions"));
      outputs["logits"] = (*tokens_)(x);
    }
    return outputs;
  }

 private:
  ernie::Encoder encoder_;
  nn::Dropout dropout_;
  std::optional<TokenHead> tokens_;
  std::optional<nn::Linear> pooler_;
  std::optional<nn::Linear> classes_;
};

std::vector<std::string> Aliases(const std::string& name) {
  if (name == "cls.predictions.bias") return {"cls.predictions.decoder.bias"};
  if (name == "cls.predictions.decoder.bias") return {"cls.predictions.bias"};
  // Older files name a norm's weights as TensorFlow did, and early ERNIE files were saved as
  // BERT's.
  const std::string old = absl::StrReplaceAll(
      name, {{"LayerNorm.weight", "LayerNorm.gamma"}, {"LayerNorm.bias", "LayerNorm.beta"}});
  return {old, absl::StrReplaceAll(name, {{"ernie.", "bert."}}),
          absl::StrReplaceAll(old, {{"ernie.", "bert."}})};
}

Family MakeFamily(const std::string& type, const std::string& class_name) {
  return {.type = type,
          .architectures = {{Head::kMaskedLm, class_name + "ForMaskedLM"},
                            {Head::kPretraining, class_name + "ForPreTraining"},
                            {Head::kClassifier, class_name + "ForSequenceClassification"}},
          .base_prefix = type + ".",
          .token_table = type + ".embeddings.word_embeddings.weight",
          .output_layer = "cls.predictions.decoder.weight",
          .limits =
              [](const Config& config) {
                const Settings s(config);
                return Limits{s.vocabulary, s.positions, s.token_types};
              },
          .make = [](const nn::Place& place, const Config& config,
                     Head head) -> std::unique_ptr<Model> {
            return std::make_unique<Ernie>(place, Settings(config), head);
          },
          .sharding = [](const Config& config) { return ErnieSharding(Settings(config).heads); },
          .aliases = Aliases,
          .is_head =
              [](const std::string& name) {
                return name.starts_with("cls.") || name.starts_with("classifier.") ||
                       absl::StrContains(name, ".pooler.");
              }};
}

}  // namespace

Family ErnieFamily() { return MakeFamily("ernie", "Ernie"); }
Family BertFamily() { return MakeFamily("bert", "Bert"); }

}  // namespace lockstep::models
