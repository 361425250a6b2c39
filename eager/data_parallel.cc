#include "eager/data_parallel.h"

#include <algorithm>
#include <set>

#include "eager/reducer.h"
#include "ops/autodiff/accumulator.h"
#include "ops/broadcast_weight.h"
#include "ops/runtime.h"
#include "ops/storage.h"

namespace lockstep {
namespace {

using distributed::Axis;
using distributed::Group;

// A frozen weight gets one too, since it may thaw.
std::shared_ptr<Node> LeafOf(const Tensor& weight) {
  const ScopedValue thawed(weight.impl().requires_grad, true);
  return EdgeOf(weight).node;
}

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
  Require(!CurrentRuntime().tracing(), "make the DataParallel before compiling");
  if (Group(Axis::kData).size() == 1) return;
  const Tensors distinct = Distinct(weights);
  for (const Tensor& weight : distinct) {
    Require(!LeafOf(weight)->reducer && StorageOf(weight).sharding_stage < 1,
            "a DataParallel has already taken '", weight.name(), "'");
    Require(options.sharding_stage < 2 || FilledAccumulator(weight) == nullptr, "'", weight.name(),
            "' has a gradient, whose sum cannot be sharded now; use or clear it first");
  }
  const int stage = Group(Axis::kSharding).size() > 1 ? options.sharding_stage : 0;
  const auto source = std::make_shared<eager::GatheredWeights>();
  const auto reducer = std::make_shared<eager::BucketReducer>(distinct, stage, source);
  for (const Tensor& weight : distinct) {
    BroadcastWeight(weight, Axis::kData);
    Storage& storage = StorageOf(weight);
    storage.sharding_stage = stage;
    storage.source = source;
    storage.copy = {};
    storage.copied_version = -1;
    if (stage == 3 || (stage > 0 && options.shard_masters && weight.rank() > 1))
      storage.Split(weight.dtype());
    leaves_.emplace_back(LeafOf(weight))->reducer = reducer;
  }
}

DataParallel::~DataParallel() {
  for (const std::shared_ptr<Node>& leaf : leaves_) leaf->reducer = nullptr;
}

NoSyncScope::NoSyncScope() : syncs_(eager::BackwardSyncs(), false) {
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
    if (Reducer* reducer = LeafOf(weight)->reducer.get()) {
      if (!CurrentRuntime().tracing()) reducer->Finish();
    } else {
      own.push_back(weight);
    }
  }
  if (own.empty()) return;
  if (!CurrentRuntime().tracing()) return eager::BucketReducer(own, 0, nullptr).ReduceNow();
  SumBuckets buckets(0);
  for (const Tensor& weight : own) {
    Accumulator* gradient = FilledAccumulator(weight);
    if (gradient && !std::exchange(gradient->reduced, true))
      buckets.Add(gradient->sum, gradient->status, weight.name());
  }
  buckets.Finish();
}

}  // namespace lockstep
