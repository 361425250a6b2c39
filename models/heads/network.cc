#include "models/heads/network.h"

#include <optional>

#include "models/heads/classifier_head.h"
#include "models/heads/lm_head.h"
#include "models/heads/pooling.h"
#include "models/transformer/sequence.h"
#include "models/transformer/transformer.h"
#include "nn/leaves.h"

namespace lockstep::models {
namespace {

// What all built-in networks have. The head's layers are made from the same maker.
class WithTransformer : public Network {
 public:
  nn::TensorPlan Cuts() const final { return *plan_; }

 protected:
  explicit WithTransformer(const LayerMaker& maker)
      : Network(maker.place()), transformer_(maker), plan_(maker.plan()) {}

  const Transformer& transformer() const { return transformer_; }

 private:
  Transformer transformer_;
  std::shared_ptr<const nn::TensorPlan> plan_;
};

ClassifierHead MakeClassifier(const LayerMaker& maker, const ClassifierSpec& spec,
                              int64_t classes) {
  return {maker.Within(spec.module), spec, classes};
}

class RowClassifier final : public WithTransformer {
 public:
  RowClassifier(const LayerMaker& maker, const Config& config)
      : WithTransformer(maker),
        pooling_(maker.spec().classifier.pooling),
        padding_token_(config.json().Int("pad_token_id", -1)),
        head_(MakeClassifier(maker, maker.spec().classifier, config.Labels())) {}

  TensorMap Forward(const TensorMap& inputs) const override {
    return {{"logits", head_(Pool(transformer(), inputs, pooling_, padding_token_))}};
  }

 private:
  Pooling pooling_;
  int64_t padding_token_;
  ClassifierHead head_;
};

class TokenClassifier final : public WithTransformer {
 public:
  TokenClassifier(const LayerMaker& maker, const Config& config)
      : WithTransformer(maker),
        head_(MakeClassifier(maker, maker.spec().token_classifier, config.Labels())) {}

  TensorMap Forward(const TensorMap& inputs) const override {
    const Tensor x = transformer()(inputs);
    const std::optional<TokenPlaces> places = TokenPlaces::In(inputs, FirstStack());
    const UnpaddedScope rows(places ? places->rows : UnpaddedRows());
    return {{"logits", head_(x)}};
  }

 private:
  ClassifierHead head_;
};

class TextEmbedder final : public WithTransformer {
 public:
  TextEmbedder(const LayerMaker& maker, const Json& settings)
      : WithTransformer(maker),
        pooling_(settings.String("pooling", "") == "cls" ? Pooling::kFirst : Pooling::kMean),
        normalizes_(settings.Bool("normalize", false)) {}

  TensorMap Forward(const TensorMap& inputs) const override {
    const Tensor pooled = Pool(transformer(), inputs, pooling_, /*padding_token=*/-1);
    return {{"embeddings", normalizes_ ? Normalized(pooled) : pooled}};
  }

 private:
  Pooling pooling_;
  bool normalizes_;
};

class LanguageModel final : public WithTransformer {
 public:
  LanguageModel(const LayerMaker& maker, const Config& config, bool orders_sentences)
      : WithTransformer(maker),
        head_(maker.Within(maker.spec().lm_head), transformer().token_table(),
              config.Flag("tie_word_embeddings", true)) {
    if (const TransformerSpec& spec = maker.spec(); spec.decoder) {
      pages_ = {spec.decoder->depth, spec.key_heads, spec.head_width,
                spec.rotary ? spec.rotary->stable_length() : INT64_MAX};
    }
    if (const auto& experts = maker.spec().experts) balancing_ = experts->balancing;
    if (orders_sentences) order_ = MakeClassifier(maker, maker.spec().sentence_order, 2);
  }

  TensorMap Forward(const TensorMap& inputs) const override {
    const Tensor x = transformer()(inputs);
    TensorMap outputs = OrderOfSentences(x, inputs);
    outputs["logits"] = head_(x);
    return outputs;
  }

  TensorMap Score(const TensorMap& inputs) const override {
    const Tensor x = transformer()(inputs);
    TensorMap outputs = OrderOfSentences(x, inputs);
    // Context ranks divide the labels anew, since those may all lie in one rank's tokens.
    const Tensor& labels = inputs.at("labels");
    const SharedRuns runs = DivideTokens(distributed::Axis::kContext, 0, labels.dim(0));
    const Tensor labelled = TakeRun(TokensAt(x, inputs.at("label_positions")), runs);
    const TokenRunScope scope(runs);
    const TokenScores scores = head_.Score(labelled, TakeRun(labels, runs), kept_classes());
    outputs["losses"] = GatherRuns(scores.losses, runs);
    if (scores.predictions.defined()) outputs["predictions"] = GatherRuns(scores.predictions, runs);
    return outputs;
  }

  Tensor NextLogits(const TensorMap& inputs, KvCache& cache) const override {
    if (!transformer().has_decoder()) return Network::NextLogits(inputs, cache);
    const Tensor x = transformer().Continue(inputs, cache);
    return head_(cache.is_paged() ? TokensAt(x, cache.last_tokens()) : AtPosition(x, -1));
  }

  std::optional<PageShape> Pages() const override { return pages_; }
  double Balancing() const override { return balancing_; }

 private:
  TensorMap OrderOfSentences(const Tensor& x, const TensorMap& inputs) const {
    if (!order_) return {};
    const std::optional<TokenPlaces> places = TokenPlaces::In(inputs, FirstStack());
    const Tensor firsts = places ? TokensAt(x, places->rows.starts) : AtPosition(x, 0);
    return {{"order_logits", (*order_)(firsts)}};
  }

  LmHead head_;
  std::optional<ClassifierHead> order_;
  std::optional<PageShape> pages_;
  double balancing_ = 0;
};

std::unique_ptr<Network> WithHead(const LayerMaker& maker, const Config& config, Head head) {
  if (head == Head::kClassifier) return std::make_unique<RowClassifier>(maker, config);
  if (head == Head::kTokenClassifier) return std::make_unique<TokenClassifier>(maker, config);
  if (head == Head::kEmbedding)
    return std::make_unique<TextEmbedder>(maker, config.json()[kEmbeddingKey]);
  return std::make_unique<LanguageModel>(maker, config, head == Head::kPretraining);
}

}  // namespace

TensorMap Network::Score(const TensorMap& /*inputs*/) const {
  Fail("this model has no language-model head of Lockstep's own");
}

Tensor Network::NextLogits(const TensorMap& /*inputs*/, KvCache& /*cache*/) const {
  Fail("this model does not generate text");
}

nn::TensorPlan Network::Cuts() const { Fail("this model has no sharding plan"); }

std::unique_ptr<Network> MakeNetwork(const nn::Place& place, const TransformerSpec& spec,
                                     const Config& config, Head head) {
  std::unique_ptr<Network> network = WithHead(LayerMaker(place, spec), config, head);
  nn::MarkLeaves(network->Parameters(), network->Cuts());
  return network;
}

}  // namespace lockstep::models
