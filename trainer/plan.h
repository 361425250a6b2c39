// The `plan` command. Failures throw Error.
#pragma once

#include <ostream>

#include "trainer/options.h"

namespace lockstep::trainer {

// `given` is what `options` were before they were settled.
void Plan(const Options& options, const Options& given, std::ostream& out);

}  // namespace lockstep::trainer
