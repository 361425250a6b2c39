// The rules that every program keeps, after each pass and when it is loaded.
#pragma once

#include "absl/status/status.h"
#include "static/ir/program.h"

namespace lockstep::ir {

absl::Status Verify(const StaticProgram& program);

}  // namespace lockstep::ir
