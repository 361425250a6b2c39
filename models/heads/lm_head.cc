#include "models/heads/lm_head.h"

#include "nn/module_node.h"

namespace lockstep::models {

LmHead::LmHead(const LayerMaker& maker, Tensor token_table, bool tied)
    : Module(maker.place()),
      scale_(maker.spec().output_scale),
      cap_(maker.spec().logit_cap),
      activation_(maker.spec().lm_activation.value_or(maker.spec().activation)),
      norm_(maker.Norm(Layer::kNorm)),
      weight_(std::move(token_table)) {
  const TransformerSpec& spec = maker.spec();
  if (maker.Has(Layer::kTransform))
    transform_ = maker.Dense(Layer::kTransform, spec.width, spec.width);
  if (!tied) {
    untied_ = maker.ColumnParallel(Layer::kVocabulary, spec.width, spec.vocabulary);
  } else if (maker.HasBias(Layer::kVocabulary)) {
    bias_ = AddParameter(spec.tied_bias, {spec.vocabulary}, nn::Constant(0));
    maker.Shard(bias_, 0);
  }
}

Tensor LmHead::Features(Tensor x) const {
  if (scale_) x = x * *scale_;
  if (transform_) x = activation_((*transform_)(x));
  return norm_(x);
}

Tensor LmHead::operator()(const Tensor& x) const {
  const ModuleScope scope = Enter();
  const Tensor logits = untied_ ? (*untied_)(Features(x)) : Linear(Features(x), weight_, bias_);
  return cap_ ? Tanh(logits / *cap_) * *cap_ : logits;
}

TokenScores LmHead::Score(const Tensor& x, const Tensor& labels, int64_t kept_classes) const {
  const ModuleScope scope = Enter();
  // An adapter on the output layer adds to whole logits.
  if (untied_ && NodeOf(*untied_).linear->adapter) {
    const Tensor logits = (*this)(x);
    return {CrossEntropy(logits, labels), training() ? Tensor() : ArgMax(logits)};
  }
  const OutputLayer layer{untied_ ? untied_->weight() : weight_, untied_ ? untied_->bias() : bias_,
                          cap_};
  return LinearCrossEntropy(Features(x), layer, labels,
                            {.kept_classes = kept_classes, .predicts = !training()});
}

}  // namespace lockstep::models
