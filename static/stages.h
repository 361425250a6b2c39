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
// that are compiled afterwards run as a pipeline. Call it first: before DivideWeights and
// DataParallel.
//
// Returns the block of weights with which each stage begins, or "" if it has none.
std::vector<std::string> AssignStages(const Tensors& weights, const TensorFunction& forward,
                                      const TensorMap& example, const StageOptions& options = {});

}  // namespace lockstep
