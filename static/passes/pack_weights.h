// Has each f32 linear layer read its weight in the order in which the GEMM uses it. The copy that
// lays it out is left for FoldConstants.
#pragma once

#include "static/program.h"

namespace lockstep::ir {

void PackWeights(Program& program);

}  // namespace lockstep::ir
