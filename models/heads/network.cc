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
    Tensor x = transformer_(inputs);
    TensorMap outputs;
    if (classifier_) outputs[lm_head_ ? "order_logits" : "logits"] = (*classifier_)(x);
    if (lm_head_) {
      if (inputs.contains("label_positions"))
        x = Embedding(Reshape(x, {-1, x.dim(2)}), inputs.at("label_positions"));
      outputs["logits"] = (*lm_head_)(x);
    }
    return outputs;
  }

  Tensor NextLogits(const TensorMap& inputs, KvCache& cache) const override {
    if (!lm_head_ || !transformer_.has_decoder()) return Network::NextLogits(inputs, cache);
    return (*lm_head_)(AtPosition(transformer_.Continue(inputs, cache), -1));
  }

  nn::TensorPlan Cuts() const override { return plan_; }

 private:
  Transformer transformer_;
  std::optional<LmHead> lm_head_;
  std::optional<ClassifierHead> classifier_;
  nn::TensorPlan plan_;
};

}  // namespace

Tensor Network::NextLogits(const TensorMap& /*inputs*/, KvCache& /*cache*/) const {
  Fail("this model does not generate text");
}

nn::TensorPlan Network::Cuts() const { Fail("this model has no sharding plan"); }

std::unique_ptr<Network> MakeNetwork(const nn::Place& place, const TransformerSpec& spec,
                                     const Config& config, Head head) {
  return std::make_unique<TransformerWithHead>(LayerMaker(place, spec), config, head);
}

}  // namespace lockstep::models
