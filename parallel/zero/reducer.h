// Sums gradients over the ranks while the backward walk runs.
//
// Buckets go in a fixed order, the last weight first, and a weight that this rank did not use sends
// zeros. The walk says beforehand how often it uses each weight, so recompute makes no difference.
#pragma once

#include "ops/sums/accumulator.h"
#include "parallel/zero/gathered_weights.h"
#include "parallel/zero/gradient_buckets.h"

namespace lockstep {

// False inside a NoSyncScope.
bool& BackwardSyncs();

class BucketReducer final : public Reducer {
 public:
  // `gathered` may be null.
  BucketReducer(const Tensors& weights, int zero_stage, std::shared_ptr<GatheredWeights> gathered)
      : weights_(weights.rbegin(), weights.rend()),
        zero_stage_(zero_stage),
        gathered_(std::move(gathered)) {}

  int zero_stage() const override { return zero_stage_; }
  void BeginWalk(const std::map<const Node*, int64_t>& uses, GradientSum sum) override;
  void Add(const Node& leaf, const OpDef& op, const Tensors& inputs, const Attrs& attrs) override;
  void EndWalk() override;
  void Finish() override;

  void ReduceNow();

 private:
  void SendReady();
  void SendRest();

  Tensors weights_;
  int zero_stage_;
  std::shared_ptr<GatheredWeights> gathered_;
  GradientSum sum_ = GradientSum::kExact;

  // Of the walk that is running.
  bool syncs_ = false;
  std::map<const Node*, int64_t> awaited_;
  size_t sent_ = 0;
  SumBuckets sums_{zero_stage_};
  GradientBuckets gradients_;
};

}  // namespace lockstep
