// Replaces each value that follows from state alone by new state. The program must write none.
#pragma once

#include "static/program.h"

namespace lockstep::ir {

// Adds the new tensors to `state`. Each is computed when it is first read, and has one name in all
// programs that compute it alike. A large value that comes from little, such as a broadcast, stays.
void FoldConstants(Program& program, TensorMap& state);

}  // namespace lockstep::ir
