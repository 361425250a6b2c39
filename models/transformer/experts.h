// The feed-forward part of a block as a mixture of experts: a router, the experts that it chooses
// among, and any shared ones, which every token passes.
#pragma once

#include <optional>

#include "models/transformer/mlp.h"

namespace lockstep::models {

// Tensor ranks cut the shared experts, and hold the router and the other experts whole. Those get
// all tokens of a micro-batch on every tensor and context rank.
class Experts : public nn::Module {
 public:
  explicit Experts(const LayerMaker& maker);

  Tensor operator()(const SublayerInput& x) const;

 private:
  void AddExpert(const LayerMaker& maker, int64_t index);

  // For `x` [tokens, width].
  Tensor Routed(const Tensor& x) const;

  int64_t chosen_;
  std::optional<double> least_total_;
  Activation activation_;
  Tensor router_;
  Tensor choice_bias_;
  Tensors weights_;  // As in ExpertSet, but of all experts.
  std::optional<Mlp> shared_;
};

}  // namespace lockstep::models
