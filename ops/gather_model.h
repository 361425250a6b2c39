// Brings weights that ranks share out to rank 0's CPU memory. All ranks make the same calls.
#pragma once

#include "ops/tensor.h"

namespace lockstep {

// The whole weight on rank 0, and undefined on the others. One that it holds whole is not copied.
Tensor GatherWeight(const Tensor& weight);

// All of them by name, a tensor at a time. Empty on the other ranks.
TensorMap GatherModel(const Tensors& weights);

}  // namespace lockstep
