#include "parallel/expert_ranks.h"

#include "ops/state/collectives.h"
#include "ops/sums/accumulator.h"
#include "parallel/replicas.h"

namespace lockstep {

using distributed::Axis;
using distributed::Group;

Tensors SpreadExperts(const Tensors& weights) {
  const Group ranks(Axis::kExpert);
  if (ranks.size() == 1) return weights;
  Tensors others;
  for (const Tensor& weight : weights) {
    const std::optional<ExpertIndex> expert = ParameterOf(weight).expert;
    if (!expert) {
      others.push_back(weight);
      continue;
    }
    Require(expert->count % ranks.size() == 0, "an expert degree of ", ranks.size(),
            " does not divide the model's ", expert->count, " experts");
    const auto holder = static_cast<int>(expert->index / (expert->count / ranks.size()));
    MutableParameterOf(weight).placement.expert_rank = holder;
    if (holder == ranks.rank()) {
      BroadcastWeight(weight, Axis::kExpertReplica);
    } else {
      DropValues(weight, "is on another expert rank; read it with GatherWeight");
    }
  }
  Require(others.size() < weights.size(), "the model has no experts for ", ranks.size(),
          " expert ranks to share out");
  return others;
}

void SumExpertGradients(const Tensors& weights) {
  if (Group(Axis::kExpertReplica).size() == 1) return;
  Tensors sums;
  Tensors statuses;
  for (const Tensor& weight : weights) {
    const WeightPlacement& placement = ParameterOf(weight).placement;
    if (!placement.expert_rank || !placement.IsHeld() || !weight.requires_grad()) continue;
    if (const Accumulator* gradient = FilledAccumulator(weight)) {
      sums.push_back(gradient->sum);
      statuses.push_back(gradient->status);
    }
  }
  if (sums.empty()) return;
  StartAllReduce(sums, Axis::kExpertReplica, "the experts' gradients");
  StartAllReduce(statuses, Axis::kExpertReplica, "the experts' statuses");
  WaitForAll();
}

}  // namespace lockstep
