// The forward pass of all experts of a layer, as one op. ops/autodiff/mixture.h calls it.
#pragma once

#include "ops/core/op.h"

namespace lockstep {

// experts(rows, scales, starts, weights...) gives each row's result. With the attribute "keeps", it
// also gives the rows' gate and up projection. See ops/experts/expert_kernels.h.
const OpDef& ExpertsOp();

// The same on expert ranks, with this rank's weights. It keeps nothing.
const OpDef& SpreadExpertsOp();

}  // namespace lockstep
