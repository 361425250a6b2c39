// Frees the values of marked regions after the forward pass, and computes them again for backward.
#pragma once

#include "static/program.h"

namespace lockstep::ir {

// Clones what the backward role needs of each region, just before it is needed, and clears the
// marks. A value that the forward role uses outside its region stays.
void RecomputeRegions(Program& program);

}  // namespace lockstep::ir
