#include "parallel/zero/shards.h"

#include <algorithm>
#include <bit>

#include "ops/state/collectives.h"
#include "ops/state/encoded_weight.h"
#include "ops/state/weight_copy.h"
#include "ops/sums/accumulator.h"
#include "parallel/replicas.h"

namespace lockstep {

void MakeDataParallel(const Tensor& weight, int zero_stage, bool splits,
                      std::shared_ptr<WeightSource> source) {
  BroadcastWeight(weight, distributed::Axis::kData);
  Parameter& parameter = MutableParameterOf(weight);
  parameter.zero_stage = zero_stage;
  parameter.source = std::move(source);
  parameter.copy = {};
  parameter.copied_version = -1;
  // An encoded weight has no copy that could stand in for it.
  if (zero_stage == 3 || (splits && !parameter.encoded)) KeepOwnShard(Stored(weight));
}

Tensors OnOwnShard(const OpDef& op, Tensors inputs, uint32_t split) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (op.IsElementwiseIn(i) && inputs[i].defined() && !op.Has(split, i))
      inputs[i] = OwnWindow(inputs[i]);
  }
  return inputs;
}

Tensors ShardedInputs(const OpDef& op, Tensors inputs) {
  if (ParameterOf(inputs[std::countr_zero(op.elementwise)]).zero_stage < 1) return inputs;
  uint32_t split = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined() || !ParameterOf(inputs[i]).is_split()) continue;
    split |= Inputs(i);
    inputs[i] = HeldPart(inputs[i]);
  }
  return OnOwnShard(op, std::move(inputs), split);
}

void ShareUpdates(const Tensors& weights) {
  Tensors wholes;
  Tensors copied;
  for (const Tensor& weight : weights) {
    if (ParameterOf(FilledAccumulator(weight)->sum).zero_stage < 1) continue;
    const Parameter& parameter = ParameterOf(weight);
    if (!parameter.is_split()) wholes.push_back(weight);
    if (!HasFreshCopy(weight)) continue;
    copied.push_back(weight);
    if (!ParameterOf(parameter.copy).is_split()) wholes.push_back(parameter.copy);
  }
  if (wholes.empty()) return;
  std::ranges::stable_sort(wholes, {}, &Tensor::dtype);
  StartAllGather(wholes, "the updated weights");
  WaitForAll();
  std::ranges::for_each(copied, MarkCopyFresh);
}

}  // namespace lockstep
