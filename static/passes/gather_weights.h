// Gathers split weights for the instructions that read them, a block ahead of their use.
#pragma once

#include "static/program.h"

namespace lockstep::ir {

// A block is gathered again each time the program comes back to it, so the memory plan frees it in
// between.
void GatherSplitWeights(Program& program);

}  // namespace lockstep::ir
