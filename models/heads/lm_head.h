// The language-model head, causal or masked: from hidden states to logits over the vocabulary.
#pragma once

#include <optional>

#include "models/transformer/layer_maker.h"
#include "ops/autodiff/linear_cross_entropy.h"

namespace lockstep::models {

class LmHead : public nn::Module {
 public:
  // If `tied`, the output layer's weight is `token_table`.
  LmHead(const LayerMaker& maker, Tensor token_table, bool tied);

  // [..., width] to [..., vocabulary].
  Tensor operator()(const Tensor& x) const;

  // For `x` [tokens, width], without ever holding all the logits. It predicts outside training.
  TokenScores Score(const Tensor& x, const Tensor& labels, int64_t kept_classes) const;

 private:
  // The output layer's input.
  Tensor Features(Tensor x) const;

  std::optional<double> scale_;
  std::optional<double> cap_;
  std::optional<nn::Linear> transform_;
  Activation activation_;
  LayerFunction norm_;
  std::optional<nn::Linear> untied_;  // In place of the next two.
  Tensor weight_;
  Tensor bias_;
};

}  // namespace lockstep::models
