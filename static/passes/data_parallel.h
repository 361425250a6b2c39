// Sums gradients over the mesh's data axis.
#pragma once

#include "static/program.h"

namespace lockstep::ir {

// Through stage 1, a bucket of sums is sent once a step, as soon as the last micro-batch has filled
// it. From stage 2 on, each micro-batch's gradients go to the owners of their shards.
void InsertGradientCollectives(Program& program);

}  // namespace lockstep::ir
