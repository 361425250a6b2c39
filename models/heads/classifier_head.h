// The head that gives a whole row its classes or its score.
#pragma once

#include "models/transformer/layer_maker.h"

namespace lockstep::models {

// It reads the first token, so the stack must let that token see the others.
class ClassifierHead {
 public:
  ClassifierHead(const LayerMaker& maker, int64_t classes, double dropout)
      : pooler_(maker.Dense(Layer::kPooler, maker.spec().width, maker.spec().width)),
        dropout_(maker.Dropout(Layer::kDropout, dropout)),
        classifier_(maker.Dense(Layer::kClassifier, maker.spec().width, classes)) {}

  // From the rows' first tokens, [batch, width], to [batch, classes].
  Tensor operator()(const Tensor& x) const { return classifier_(dropout_(Tanh(pooler_(x)))); }

 private:
  nn::Linear pooler_;
  LayerFunction dropout_;
  nn::Linear classifier_;
};

}  // namespace lockstep::models
