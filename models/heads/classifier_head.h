// The head that gives classes or a score, to a whole row or to each token.
#pragma once

#include <optional>

#include "models/transformer/layer_maker.h"

namespace lockstep::models {

class ClassifierHead {
 public:
  // `maker` is that of `spec.module`.
  ClassifierHead(const LayerMaker& maker, const ClassifierSpec& spec, int64_t classes)
      : input_dropout_(maker.Dropout(Layer::kInputDropout, spec.dropout)),
        activation_(spec.activation),
        norm_(maker.Norm(Layer::kNorm)),
        dropout_(maker.Dropout(Layer::kDropout, spec.dropout)),
        pooler_(
            maker.Has(Layer::kPooler)
                ? std::optional(maker.Dense(Layer::kPooler, maker.spec().width, maker.spec().width))
                : std::nullopt),
        classifier_(maker.Dense(Layer::kClassifier, maker.spec().width, classes)) {}

  // [..., width] to [..., classes].
  Tensor operator()(Tensor x) const {
    if (pooler_) x = activation_((*pooler_)(input_dropout_(x)));
    return classifier_(dropout_(norm_(x)));
  }

 private:
  LayerFunction input_dropout_;
  Activation activation_;
  LayerFunction norm_;
  LayerFunction dropout_;
  std::optional<nn::Linear> pooler_;
  nn::Linear classifier_;
};

}  // namespace lockstep::models
