// The `inspect` command. Failures throw Error.
#pragma once

#include <ostream>

#include "trainer/config/options.h"

namespace lockstep::trainer {

// Prints a stored program, or the tensors of a checkpoint or a model.
void Inspect(const Options& options, std::ostream& out);

}  // namespace lockstep::trainer
