// What ZeRO does to a weight, and to its update.
#pragma once

#include "ops/core/op.h"
#include "ops/state/parameter.h"

namespace lockstep {

// Gives the weight the first data-parallel rank's values. At stage 3, or if `splits`, the rank then
// keeps only its shard, and eager ops get the whole from `source`.
void MakeDataParallel(const Tensor& weight, int zero_stage, bool splits,
                      std::shared_ptr<WeightSource> source);

// The inputs with which an op works on the rank's shard alone: those that it takes elementwise and
// that are not `split` become windows.
Tensors OnOwnShard(const OpDef& op, Tensors inputs, uint32_t split);

// The next two are to eager mode what the shard_updates pass is to a program.

// OnOwnShard from ZeRO stage 1 on, for an op whose first elementwise input is a gradient sum.
Tensors ShardedInputs(const OpDef& op, Tensors inputs);

// After an update: gives all ranks the shards that this one wrote.
void ShareUpdates(const Tensors& weights);

}  // namespace lockstep
