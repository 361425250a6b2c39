// The commands of the `lockstep` program. Results go to `out`, and progress to standard error.
#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/spec.h"

namespace lockstep::trainer {

// `arguments` are the command and its flags.
// Training and evaluation give their metrics.
absl::StatusOr<Metrics> RunCommand(const std::vector<std::string>& arguments, std::ostream& out,
                                   const TrainerSpec& spec = {});

}  // namespace lockstep::trainer
