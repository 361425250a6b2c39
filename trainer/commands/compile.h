// The `compile` command. Failures throw Error.
#pragma once

#include <ostream>

#include "trainer/config/options.h"

namespace lockstep::trainer {

// Writes a program folder for inference or training to --output_dir.
void WriteProgram(const Options& options, std::ostream& out);

}  // namespace lockstep::trainer
