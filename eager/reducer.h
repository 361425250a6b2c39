// Sums gradients over the ranks while the backward walk runs.
//
// Buckets go in a fixed order, the last weight first, and a weight that this rank did not use sends
// zeros. The walk says beforehand how often it uses each weight, so recompute makes no difference.
#pragma once

#include "eager/gathered_weights.h"
#include "ops/autodiff/reduction.h"

namespace lockstep::eager {

// False inside a NoSyncScope.
bool& BackwardSyncs();

class BucketReducer final : public Reducer {
 public:
  // `gathered` may be null.
  BucketReducer(const Tensors& weights, int stage, std::shared_ptr<GatheredWeights> gathered)
      : weights_(weights.rbegin(), weights.rend()), stage_(stage), gathered_(std::move(gathered)) {}

  int stage() const override { return stage_; }
  void BeginWalk(const std::map<const Node*, int64_t>& uses, GradientSum sum) override;
  void Add(const Node& leaf, const OpDef& op, const Tensors& inputs, const Attrs& attrs) override;
  void EndWalk() override;
  void Finish() override;

  void ReduceNow();

 private:
  void SendReady();
  void SendRest();

  Tensors weights_;
  int stage_;
  std::shared_ptr<GatheredWeights> gathered_;
  GradientSum sum_ = GradientSum::kExact;

  // Of the walk that is running.
  bool syncs_ = false;
  std::map<const Node*, int64_t> awaited_;
  size_t sent_ = 0;
  SumBuckets sums_{stage_};
  GradientBuckets gradients_;
};

}  // namespace lockstep::eager
