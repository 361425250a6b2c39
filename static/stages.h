// Pipeline parallelism, over the pipeline axis of the process's mesh. It needs compiled functions.
#pragma once

#include <string>
#include <vector>

#include "ops/tensor.h"

namespace lockstep {

struct StageOptions {
  int stages_per_rank = 1;  // More than one needs the VPP schedule.

  // The modules with which the second and later stages begin, such as "transformer.h.6". If empty,
  // the stages are balanced by their arithmetic on the example.
  std::vector<std::string> starts;
};

// Cuts `forward` into stages, and leaves each rank only its stages' part of `weights`. Functions
// that are compiled afterwards run as a pipeline. It is the first step of nn::Parallelize, which
// keeps the steps in order.
//
// Returns the name of each stage's first block, such as "transformer.h.6", or "" for a stage with
// no weights.
std::vector<std::string> AssignStages(const Tensors& weights, const TensorFunction& forward,
                                      const TensorMap& example, const StageOptions& options = {});

}  // namespace lockstep
