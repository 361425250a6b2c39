// A program as the bytes of static/program.proto.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "static/program.h"

namespace lockstep::ir {

inline constexpr int kProgramFormatVersion = 1;

std::string Serialize(const Program& program);

// Refuses a program that is damaged, fails to verify, or has a newer format.
absl::StatusOr<Program> Deserialize(std::string_view bytes);

}  // namespace lockstep::ir
