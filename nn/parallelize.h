// Lays a model out over the ranks of the process's mesh.
//
//   const distributed::Mesh mesh(distributed::MpiWorld(), {.tensor_degree = 2});
//   const Mlp model(nn::Root(/*seed=*/1));
//   nn::Parallelize(model, {.tensor = {{"up.weight", 0}, {"up.bias", 0}, {"down.weight", 1}},
//                           .data = {.sharding_stage = 1}});
//   nn::AdamW optimizer(model.Parameters());
//
// The mesh says how many ranks each kind of parallelism has, and the plan how to use them. A part
// of the plan whose axis has one rank does nothing, so one program serves every layout.
#pragma once

#include <string>
#include <vector>

#include "eager/data_parallel.h"
#include "nn/module.h"
#include "nn/tensor_parallel.h"
#include "static/stages.h"

namespace lockstep::nn {

struct PipelinePlan {
  // The forward pass and one input of it, which are traced to find where to cut.
  TensorFunction forward;
  TensorMap example;

  StageOptions stages;
};

struct ParallelPlan {
  PipelinePlan pipeline;
  TensorPlan tensor;
  DataParallelOptions data;

  // False for inference: the data-parallel ranks exchange nothing, and each keeps its own weights.
  // `data` must then have its defaults.
  bool trains = true;
};

// Leaves each rank its part of the model's weights. Ranks that hold the same part get the lowest
// rank's values. For as long as the model lives, its gradients are summed over the data-parallel
// ranks. If the plan trains, expert ranks share out the experts of a built-in model.
//
// All ranks call it once, after loading weights and before making an optimizer or compiling.
// Returns the name of each pipeline stage's first block, such as "transformer.h.6", or "" for a
// stage with no weights.
std::vector<std::string> Parallelize(const Module& model, const ParallelPlan& plan = {});

}  // namespace lockstep::nn
