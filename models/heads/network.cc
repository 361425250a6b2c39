#include "models/heads/network.h"

#include <optional>

#include "models/heads/classifier_head.h"
#include "models/heads/lm_head.h"
#include "models/transformer/sequence.h"
#include "models/transformer/transformer.h"

namespace lockstep::models {
namespace {

class TransformerWithHead final : public Network {
 public:
  TransformerWithHead(const LayerMaker& maker, const Config& config, Head head)
      : Network(maker.place()), transformer_(maker) {
    const TransformerSpec& spec = maker.spec();
    if (head == Head::kClassifier) {
      classifier_.emplace(maker.Within(spec.classifier), config.Labels(),
                          config.Rate("classifier_dropout", spec.dropout));
    } else {
      lm_head_.emplace(maker.Within(spec.lm_head), transformer_.token_table(),
                       config.Flag("tie_word_embeddings", true));
    }
    if (head == Head::kPretraining)
      classifier_.emplace(maker.Within(spec.sentence_order), /*classes=*/2, /*dropout=*/0);
    plan_ = maker.plan();
  }

  TensorMap Forward(const TensorMap& inputs) const override {
    if (!lm_head_) return {{"logits", (*classifier_)(transformer_.FirstTokens(inputs))}};
    const Tensor x = transformer_(inputs);
    TensorMap outputs = OrderOfSentences(x, inputs);
    outputs["logits"] = (*lm_head_)(x);
    return outputs;
  }

  TensorMap Score(const TensorMap& inputs) const override {
    if (!lm_head_) return Network::Score(inputs);
    const Tensor x = transformer_(inputs);
    TensorMap outputs = OrderOfSentences(x, inputs);
    const TokenScores scores = lm_head_->Score(TokensAt(x, inputs.at("label_positions")),
                                               inputs.at("labels"), kept_classes());
    outputs["losses"] = scores.losses;
    if (scores.predictions.defined()) outputs["predictions"] = scores.predictions;
    return outputs;
  }

  Tensor NextLogits(const TensorMap& inputs, KvCache& cache) const override {
    if (!lm_head_ || !transformer_.has_decoder()) return Network::NextLogits(inputs, cache);
    return (*lm_head_)(AtPosition(transformer_.Continue(inputs, cache), -1));
  }

  nn::TensorPlan Cuts() const override { return plan_; }

 private:
  TensorMap OrderOfSentences(const Tensor& x, const TensorMap& inputs) const {
    if (!classifier_) return {};
    const std::optional<TokenPlaces> places = TokenPlaces::In(inputs, FirstStack());
    const Tensor firsts = places ? TokensAt(x, places->rows.starts) : AtPosition(x, 0);
    return {{"order_logits", (*classifier_)(firsts)}};
  }

  Transformer transformer_;
  std::optional<LmHead> lm_head_;
  std::optional<ClassifierHead> classifier_;
  nn::TensorPlan plan_;
};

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
  return std::make_unique<TransformerWithHead>(LayerMaker(place, spec), config, head);
}

}  // namespace lockstep::models
