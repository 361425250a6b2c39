// The feed-forward part of a block, plain or gated.
#pragma once

#include <optional>

#include "models/transformer/layer_maker.h"
#include "models/transformer/sublayer_input.h"

namespace lockstep::models {

class Mlp {
 public:
  explicit Mlp(const LayerMaker& maker) : Mlp(maker, maker.spec().mlp_width) {}
  Mlp(const LayerMaker& maker, int64_t width);

  Tensor operator()(const SublayerInput& x) const;

 private:
  // Any gate, and the up projection.
  Tensors Widen(const Tensor& x) const;

  Activation activation_;
  bool output_avoids_fp16_;
  bool is_joint_;  // `up_` gives the gate too.
  std::optional<nn::Linear> gate_;
  nn::Linear up_;
  LayerFunction dropout_;
  nn::Linear output_;
};

}  // namespace lockstep::models
