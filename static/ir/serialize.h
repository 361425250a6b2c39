// A program as the bytes of static/program.proto.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "static/ir/program.h"

namespace lockstep::ir {

std::string Serialize(const StaticProgram& program);

// Brings an older program up to date (upgraders.h). Refuses a program that is damaged, fails to
// verify, or has a newer format.
absl::StatusOr<StaticProgram> Deserialize(std::string_view bytes);

}  // namespace lockstep::ir
