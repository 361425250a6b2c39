// Gives weights their leaves (ops/placement/leaves.h), which one process needs too if it is to have
// the bits of several tensor ranks.
#pragma once

#include "nn/tensor_parallel.h"

namespace lockstep::nn {

// The first cut of `plan` that names `weight`, or null.
const Cut* CutOf(const Tensor& weight, const TensorPlan& plan);

// The greatest common divisor of the plan's counts of heads, which a tensor degree must divide.
// Zero if it has none.
int64_t CommonHeads(const TensorPlan& plan);

// For each matrix that `plan` cuts. There are only as many as the largest degree that the model can
// have needs. A cut that does not suit its weight is left for DivideWeights to refuse.
void MarkLeaves(const Tensors& weights, const TensorPlan& plan);

}  // namespace lockstep::nn
