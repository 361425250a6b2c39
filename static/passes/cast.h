// Keeps a 16-bit copy of each weight as state, in place of the casts in forward and recompute.
#pragma once

#include "static/program.h"

namespace lockstep::ir {

// Removes cast_weight, and has the weight's update write the copy too. A weight that some other op
// writes keeps its casts.
void KeepWeightCopies(Program& program);

}  // namespace lockstep::ir
