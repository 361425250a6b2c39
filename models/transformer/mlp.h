// The feed-forward part of a block, plain or gated.
#pragma once

#include <optional>

#include "models/transformer/layer_maker.h"

namespace lockstep::models {

class Mlp {
 public:
  explicit Mlp(const LayerMaker& maker);

  Tensor operator()(const Tensor& x) const;

 private:
  Activation activation_;
  bool output_avoids_fp16_;
  std::optional<nn::Linear> gate_;
  nn::Linear up_;
  LayerFunction dropout_;
  nn::Linear output_;
};

}  // namespace lockstep::models
