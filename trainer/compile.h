// The `compile` command. Failures throw Error.
#pragma once

#include "trainer/options.h"

namespace lockstep::trainer {

void WriteProgram(const Options& options);

}  // namespace lockstep::trainer
