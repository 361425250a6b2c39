// The `plan` command. Failures throw Error.
#pragma once

#include <ostream>

#include "trainer/config/options.h"

namespace lockstep::trainer {

// Prints the forecast of a run, or with --memory_budget the layouts that fit. `given` is what
// `options` were before SettleFlags.
void Plan(const Options& options, const Options& given, std::ostream& out);

}  // namespace lockstep::trainer
