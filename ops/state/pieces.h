// Ops on runs of a tensor's elements, with which an update goes piece by piece.
#pragma once

#include "ops/core/op.h"

namespace lockstep {

// A flat view, which may be written.
Tensor Window(const Tensor& x, int64_t start, int64_t count);

// Applies `op` to one piece of its elementwise inputs at a time. Those in `offloaded` are fetched
// for it and stored back.
void ApplyInPieces(const OpDef& op, const Tensors& inputs, const Attrs& attrs, uint32_t offloaded);

}  // namespace lockstep
