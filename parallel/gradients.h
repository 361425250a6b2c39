// Completes gradients that several ranks have parts of.
#pragma once

#include "ops/tensor.h"

namespace lockstep {

// Before an update: sums the gradients of `weights` over the pipeline ranks that share one, and
// finishes their data-parallel sums. Throws if nothing has summed one over the data axis.
void FinishGradients(const Tensors& weights);

}  // namespace lockstep
