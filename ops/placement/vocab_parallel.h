// The placement rules of the ops that look along a vocabulary, which the ranks may shard. Each
// exchanges a few numbers for each token, and never the logits.
#pragma once

#include "ops/placement/sharded_call.h"

namespace lockstep {

Tensors PlaceEmbedding(ShardedCall& call);
Tensors PlaceCrossEntropy(ShardedCall& call);
Tensors PlaceArgMax(ShardedCall& call);

}  // namespace lockstep
