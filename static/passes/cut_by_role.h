// Cuts a program into forward, backward and optimize parts, which can then run apart.
#pragma once

#include <set>

#include "static/ir/program.h"

namespace lockstep::ir {

// The instructions [begin, end), which have one role.
struct Part {
  Role role;
  size_t begin;
  size_t end;
  std::set<ValueId> takes;  // Inputs, and results of earlier parts.
};

// Moves each forward instruction that needs nothing from the other roles to the first part, such as
// a metric that was computed after Backward. A training step then has one part for each role.
std::vector<Part> CutByRole(StaticProgram& program);

}  // namespace lockstep::ir
