// What tensor parallelism does to a weight.
#pragma once

#include "ops/state/weight_placement.h"
#include "ops/tensor.h"

namespace lockstep {

// The arguments are those of an nn::Cut. Throws if they do not fit the weight.
Division DivisionFor(const Tensor& weight, int axis, int64_t heads, int64_t sections);

// Gives a module's parameter the shape of this rank's part. The part is filled from the whole when
// it is first used, and the whole is then freed.
void Divide(const Tensor& weight, const Division& division);

}  // namespace lockstep
