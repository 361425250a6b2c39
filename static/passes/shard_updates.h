// From sharding stage 1 on, has the gradient norm and the updates work on the rank's shards.
#pragma once

#include "static/program.h"

namespace lockstep::ir {

// After the updates, the ranks exchange the parts that each wrote of whole weights and copies.
void ShardUpdates(Program& program);

}  // namespace lockstep::ir
