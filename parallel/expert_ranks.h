// Expert parallelism: each expert rank holds an equal run of every layer's experts.
#pragma once

#include "ops/tensor.h"

namespace lockstep {

// Frees the experts that are other ranks'. Ranks that hold the same ones get the first one's
// values. Returns the other weights, which are all of them at an expert degree of 1.
Tensors SpreadExperts(const Tensors& weights);

// Before an update: sums the gradients of such experts over the ranks that hold the same ones.
void SumExpertGradients(const Tensors& weights);

}  // namespace lockstep
