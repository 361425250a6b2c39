// Recompute in eager mode.
//
// The block leaves the same nodes on the tape as ever, so gradients add up in the same order. But
// in place of a value that the block computed, a node saves a recipe for it: the op, and recipes
// for its inputs. The backward pass runs each recipe that it needs, once.
#pragma once

#include <functional>

#include "ops/core/op.h"
#include "ops/recompute.h"

namespace lockstep::eager {

Tensors RunRecomputed(const BlockFunction& block, const Tensors& inputs);

// The runtime calls this after each op that fills new tensors.
void RecordRecipe(const OpDef& op, const Tensors& inputs, const Attrs& attrs,
                  const Tensors& outputs);

// Null unless a block that is still running computed `tensor`.
std::function<Tensor()> RecipeFor(const Tensor& tensor);

}  // namespace lockstep::eager
