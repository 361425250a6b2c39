// Turns one placement into another. Each of these is differentiable, and together they are all the
// communication of tensor parallelism, in the forward and the backward pass.
#pragma once

#include "ops/placement/value_placement.h"

namespace lockstep {

// The whole of a sharded value, on every rank. Any other value itself.
Tensor Replicate(const Tensor& x);

// The rest are for placement rules. They act on this rank's part, and give results no placement.

// For a replicated value that each rank uses with its own shard of another. It is `x` itself, but
// its gradient is summed over the ranks.
Tensor CopyToTensorRanks(const Tensor& x);

// Partial to replicated, in a binary tree over the ranks. Its gradient passes through.
Tensor SumOverTensorRanks(const Tensor& x);

// That, for the ranks' f32 parts of a product with leaves. It adds as one process's kernel would.
Tensor JoinSubtreesOfProduct(const Tensor& subtree, DType operands);

// This rank's indices of a whole value. Other indices get a gradient of zero.
Tensor TakeShard(const Tensor& whole, const Shard& shard);

// Sharded to partial: this rank's indices in their places, among zeros.
Tensor PadShard(const Tensor& part, const Shard& shard);

}  // namespace lockstep
