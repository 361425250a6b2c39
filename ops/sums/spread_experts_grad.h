// The backward pass of a layer of experts on expert ranks.
#pragma once

#include "ops/core/op.h"

namespace lockstep {

// Its inputs come in threes: a sum, its status and a value. The values are the rows, their
// gradients, their scales, Routes::starts, any loss scale, and this rank's weights. Only a weight
// that trains has a sum, which gets one contribution for each expert rank's micro-batch. The
// attributes are those of `spread_experts` and of `accumulate_gradient`.
//
// It gives the gradients of the rows and of their scales.
const OpDef& SpreadExpertsGradOp();

}  // namespace lockstep
