#include "models/heads/lm_head.h"

namespace lockstep::models {

LmHead::LmHead(const LayerMaker& maker, Tensor token_table, bool tied)
    : Module(maker.place()),
      scale_(maker.spec().output_scale),
      cap_(maker.spec().logit_cap),
      activation_(maker.spec().activation),
      norm_(maker.Norm(Layer::kNorm)),
      weight_(std::move(token_table)) {
  const TransformerSpec& spec = maker.spec();
  if (maker.Has(Layer::kTransform))
    transform_ = maker.Dense(Layer::kTransform, spec.width, spec.width);
  if (!tied) {
    untied_ = maker.ColumnParallel(Layer::kVocabulary, spec.width, spec.vocabulary);
  } else if (maker.has_biases()) {
    bias_ = AddParameter("bias", {spec.vocabulary}, nn::Constant(0));
    maker.Shard(bias_, 0);
  }
}

Tensor LmHead::operator()(Tensor x) const {
  const ModuleScope scope = Enter();
  if (scale_) x = x * *scale_;
  if (transform_) x = activation_((*transform_)(x));
  const Tensor logits = untied_ ? (*untied_)(norm_(x)) : Linear(norm_(x), weight_, bias_);
  return cap_ ? Tanh(logits / *cap_) * *cap_ : logits;
}

}  // namespace lockstep::models
