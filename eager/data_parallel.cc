#include "eager/data_parallel.h"

#include <algorithm>
#include <set>

#include "ops/core/runtime.h"
#include "ops/sums/accumulator.h"
#include "parallel/zero/reducer.h"
#include "parallel/zero/shards.h"

namespace lockstep {
namespace {

using distributed::Axis;
using distributed::Group;

// A frozen weight gets a leaf too, since it may thaw.
std::shared_ptr<Node> LeafOf(const Tensor& weight) {
  const ScopedValue thawed(weight.impl().requires_grad, true);
  return EdgeOf(weight).node;
}

std::shared_ptr<Reducer>& ReducerOf(const Node& leaf) { return leaf.parameter->gradient.reducer; }

// A tied weight counts once.
Tensors Distinct(Tensors weights) {
  std::set<const TensorImpl*> seen;
  std::erase_if(weights, [&](const Tensor& weight) {
    Require(IsFloat(weight.dtype()) && !weight.impl().computed,
            "data parallelism takes float tensors that no op produced, not ", weight.type());
    return !seen.insert(&weight.impl()).second;
  });
  return weights;
}

}  // namespace

DataParallel::DataParallel(const Tensors& weights, const DataParallelOptions& options) {
  Require(options.sharding_stage >= 0 && options.sharding_stage <= 3,
          "the sharding stage must be from 0 to 3, not ", options.sharding_stage);
  Require(!options.shard_masters || options.sharding_stage > 0,
          "shard_masters needs a sharding stage");
  Require(!CurrentRuntime().tracing(), "set up data parallelism before compiling");
  if (Group(Axis::kData).size() == 1) return;
  const Tensors distinct = Distinct(weights);
  for (const Tensor& weight : distinct) {
    Require(!ReducerOf(*LeafOf(weight)) && ParameterOf(weight).zero_stage < 1,
            "data parallelism has already taken '", weight.name(), "'");
    Require(options.sharding_stage < 2 || FilledAccumulator(weight) == nullptr, "'", weight.name(),
            "' has a gradient, whose sum cannot be sharded now; use or clear it first");
  }
  const int zero_stage = Group(Axis::kSharding).size() > 1 ? options.sharding_stage : 0;
  const auto source = std::make_shared<GatheredWeights>();
  const auto reducer = std::make_shared<BucketReducer>(distinct, zero_stage, source);
  for (const Tensor& weight : distinct) {
    MakeDataParallel(weight, zero_stage,
                     zero_stage > 0 && options.shard_masters && weight.rank() > 1, source);
    ReducerOf(*leaves_.emplace_back(LeafOf(weight))) = reducer;
  }
}

DataParallel::~DataParallel() {
  for (const std::shared_ptr<Node>& leaf : leaves_) ReducerOf(*leaf) = nullptr;
}

NoSyncScope::NoSyncScope() : syncs_(BackwardSyncs(), false) {
  Require(!CurrentRuntime().tracing(),
          "a NoSyncScope cannot be traced; a compiled function already sums once a step");
}

void FusedAllReduceGradients(const Tensors& weights, const Group& group) {
  Require(group.size() == Group(Axis::kData).size() && group.rank() == Group(Axis::kData).rank(),
          "gradients are summed over the data axis");
  if (group.size() == 1) return;
  const ScopedValue role(Context().role, Role::kOptimize);
  Tensors own;
  for (const Tensor& weight : Distinct(weights)) {
    if (!weight.requires_grad()) continue;
    if (Reducer* reducer = ReducerOf(*LeafOf(weight)).get()) {
      if (!CurrentRuntime().tracing()) reducer->Finish();
    } else {
      own.push_back(weight);
    }
  }
  if (own.empty()) return;
  if (!CurrentRuntime().tracing()) return BucketReducer(own, 0, nullptr).ReduceNow();
  SumBuckets buckets(0);
  for (const Tensor& weight : own) {
    Accumulator* gradient = FilledAccumulator(weight);
    if (gradient && !std::exchange(gradient->reduced, true))
      buckets.Add(gradient->sum, gradient->status, weight.name());
  }
  buckets.Finish();
}

}  // namespace lockstep
