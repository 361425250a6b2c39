// What the routers of one forward pass chose: the experts' load, and the loss that evens it out.
#pragma once

#include "core/scoped.h"
#include "ops/experts/routing.h"

namespace lockstep::models {

// While it lives, the calling thread's layers of experts report to it.
class [[nodiscard]] RoutingRecord {
 public:
  explicit RoutingRecord(bool balances);

  // Null if there is none.
  static RoutingRecord* Current();

  bool balances() const { return balances_; }

  void AddLoad(const Routes& routes);
  void AddToLoss(const Tensor& probabilities, const Routes& routes);

  // i64 [layers, experts]: how many tokens each expert got. Undefined if there was no such layer.
  Tensor Load() const;

  // Transformers' load_balancing_loss_func: the count of experts, times the sum over them of the
  // share of tokens that chose one and its mean probability. Both are means over all layers.
  Tensor BalancingLoss() const;

 private:
  bool balances_;
  Tensors loads_;

  // Running sums, so that only these cross a pipeline's stages.
  Tensor choices_;
  Tensor probabilities_;
  Dim tokens_ = 0;

  ScopedValue<RoutingRecord*> current_;
};

}  // namespace lockstep::models
