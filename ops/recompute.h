// Trades time for memory: a block's activations are computed again for the backward pass.
#pragma once

#include <functional>

#include "ops/tensor.h"

namespace lockstep {

using BlockFunction = std::function<Tensors(const Tensors& inputs)>;

// Returns block(inputs), and changes no bit of any gradient. It works in both modes, and nests.
//
// `block` is called once. What is repeated is its ops, with the same dropout masks and casts, so it
// may capture weights and other tensors, by reference too.
Tensors Recompute(const BlockFunction& block, const Tensors& inputs);

}  // namespace lockstep
