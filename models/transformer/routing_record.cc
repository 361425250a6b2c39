#include "models/transformer/routing_record.h"

#include "amp/autocast.h"
#include "ops/ops.h"

namespace lockstep::models {
namespace {

thread_local RoutingRecord* current_record = nullptr;

Tensor TokensOfEachExpert(const Routes& routes) {
  const Dim& end = routes.starts.dim(0);
  return Slice(routes.starts, 0, 1, end) - Slice(routes.starts, 0, 0, end - 1);
}

}  // namespace

RoutingRecord::RoutingRecord(bool balances) : balances_(balances), current_(current_record, this) {}

RoutingRecord* RoutingRecord::Current() { return current_record; }

void RoutingRecord::AddLoad(const Routes& routes) {
  loads_.push_back(Unsqueeze(TokensOfEachExpert(routes), 0));
}

void RoutingRecord::AddToLoss(const Tensor& probabilities, const Routes& routes) {
  const auto add = [](Tensor& sum, const Tensor& term) { sum = sum.defined() ? sum + term : term; };
  add(choices_, TokensOfEachExpert(routes));
  add(probabilities_, Sum(probabilities, {0}));
  tokens_ = tokens_ + probabilities.dim(0);
}

Tensor RoutingRecord::Load() const { return loads_.empty() ? Tensor() : Concat(loads_, 0); }

Tensor RoutingRecord::BalancingLoss() const {
  const amp::AutocastScope off({.dtype = DType::kF32});
  const Tensor tokens = LengthAsTensor(tokens_);
  return Sum(Cast(choices_, DType::kF32) / tokens * (probabilities_ / tokens)) *
         static_cast<double>(choices_.dim(0).value());
}

}  // namespace lockstep::models
