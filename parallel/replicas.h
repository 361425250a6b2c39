// Gives the ranks that hold one weight the same values at start-up.
#pragma once

#include "distributed/mesh.h"
#include "ops/state/weight_placement.h"
#include "ops/tensor.h"

namespace lockstep {

// From the first rank of `axis`. Does nothing if this rank has no values of the weight.
void BroadcastWeight(const Tensor& weight, distributed::Axis axis);

// Frees the weight if none of `stages` is this rank's. Its holders get the first one's values.
void PlaceOnStages(const Tensor& weight, std::vector<int> stages,
                   const std::shared_ptr<const StageMap>& map);

}  // namespace lockstep
