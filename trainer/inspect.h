// The `inspect` command. Failures throw Error.
#pragma once

#include <ostream>

#include "trainer/options.h"

namespace lockstep::trainer {

void Inspect(const Options& options, std::ostream& out);

}  // namespace lockstep::trainer
