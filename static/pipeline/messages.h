// The instructions that stand for a pipeline's messages. The pipeline runs them, so their kernels
// only fail.
#pragma once

#include "ops/core/op.h"

namespace lockstep::ir {

// A message's "id" gives its order among those of the job that sends it.

// send(value) {id, rank}
const OpDef& SendOp();

// receive() {id, stage, backward, dtype, shape}, with the stage and the role of the job that sends.
const OpDef& ReceiveOp();

}  // namespace lockstep::ir
