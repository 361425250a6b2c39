// Gives the ranks that hold one weight the same values at start-up.
#pragma once

#include "distributed/mesh.h"
#include "ops/tensor.h"

namespace lockstep {

// From the first rank of `axis`. Does nothing for a weight of another pipeline stage.
void BroadcastWeight(const Tensor& weight, distributed::Axis axis);

}  // namespace lockstep
