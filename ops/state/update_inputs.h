// The inputs of an op that updates a weight. The optimizers apply such ops, and the runtimes fit
// them to 16-bit copies, ZeRO shards and offloaded state.
#pragma once

#include "ops/core/op.h"

namespace lockstep {

// The first inputs of an update. The optimizer's own tensors follow.
enum UpdateInput : uint8_t { kSum, kStatus, kRate, kClip, kSkip, kWeight, kWeightCopy, kFirstSlot };

inline bool IsUpdate(const OpDef& op) { return op.elementwise != 0 && op.Writes(kWeight); }

}  // namespace lockstep
