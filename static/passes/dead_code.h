// Removes the instructions that neither have an effect nor lead to an output.
#pragma once

#include "static/program.h"

namespace lockstep::ir {

void RemoveDeadCode(Program& program);

}  // namespace lockstep::ir
