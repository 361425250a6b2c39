#include "nn/parallelize.h"

#include <algorithm>

#include "core/error.h"
#include "nn/adapter.h"
#include "ops/state/parameter.h"
#include "parallel/expert_ranks.h"
#include "parallel/replicas.h"

namespace lockstep::nn {

// Stages are cut on whole weights, and ZeRO shards what the tensor ranks have left of each.
std::vector<std::string> Parallelize(const Module& model, const ParallelPlan& plan) {
  Require(plan.trains || (plan.data.sharding_stage == 0 && !plan.data.shard_masters),
          "sharding is for training, and the plan does not train");
  const Tensors weights = model.Parameters();
  const PipelinePlan& pipeline = plan.pipeline;
  std::vector<std::string> starts;
  if (pipeline.forward) {
    starts = AssignStages(weights, pipeline.forward, pipeline.example, pipeline.stages);
  } else if (distributed::Group(distributed::Axis::kPipeline).size() > 1) {
    // The weights of a stored program come with their stages.
    const auto unplaced = [](const Tensor& w) { return ParameterOf(w).placement.stages.empty(); };
    Require(std::ranges::none_of(weights, unplaced),
            "the mesh has a pipeline, so the plan needs pipeline.forward");
  }
  const Tensors replicated = plan.trains ? SpreadExperts(weights) : weights;
  DivideWeights(weights, WithAdapterCuts(model, plan.tensor));
  if (distributed::Group(distributed::Axis::kContext).size() > 1) {
    for (const Tensor& weight : weights) BroadcastWeight(weight, distributed::Axis::kContext);
  }
  if (plan.trains) model.Keep(std::make_shared<DataParallel>(replicated, plan.data));
  return starts;
}

}  // namespace lockstep::nn
