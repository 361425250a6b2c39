// The commands of the `lockstep` program. Results go to `out`, and progress to standard error.
#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace lockstep::trainer {

// `arguments` are the command and its flags.
absl::Status RunCommand(const std::vector<std::string>& arguments, std::ostream& out);

}  // namespace lockstep::trainer
