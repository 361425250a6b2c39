// Follows a sharded axis through a reshape.
#pragma once

#include "ops/ops.h"
#include "ops/placement/sharded_call.h"

namespace lockstep {

// The placement rule of the op "reshape". It reads the attribute "open_axis", the axis whose length
// was given as -1, or "sharded_axis", which ReshapeKeeping sets.
Tensors PlaceReshape(ShardedCall& call);

// Adds or removes axes of length 1. The sharded axis of `x`, if it has one, becomes `sharded_axis`.
Tensor ReshapeKeeping(const Tensor& x, const Shape& shape, int sharded_axis);

}  // namespace lockstep
