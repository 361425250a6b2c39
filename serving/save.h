// Stores a compiled function.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "static/compile.h"

namespace lockstep {

// Writes a folder for Program::Load, with the present values of all tensors that the function uses.
// It replaces an earlier program there. A training step goes on from where it was. Not for a
// function that was compiled for several ranks.
absl::Status SaveProgram(const CompiledFunction& function, const std::string& folder);

}  // namespace lockstep
