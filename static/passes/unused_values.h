// Removes the results and the state that no instruction or output names. Inputs stay.
#pragma once

#include "static/program.h"

namespace lockstep::ir {

void DropUnusedValues(Program& program);

// Those too.
void DropUnusedInputs(Program& program);

}  // namespace lockstep::ir
