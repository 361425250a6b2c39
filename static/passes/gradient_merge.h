// Turns a program that updates after one batch into one that updates after several micro-batches.
#pragma once

#include "static/program.h"

namespace lockstep::ir {

// The optimize role then runs once a step, and gradient sums widen to hold all the terms.
void MergeGradients(int64_t micro_batches, Program& program);

}  // namespace lockstep::ir
