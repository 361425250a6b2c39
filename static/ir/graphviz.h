// A program as a Graphviz graph: a box for each stage, and a colour for each role.
#pragma once

#include <string>

#include "static/ir/program.h"

namespace lockstep::ir {

std::string ToGraphviz(const StaticProgram& program, const std::string& title);

}  // namespace lockstep::ir
