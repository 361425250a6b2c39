// What a stored program remembers of the flags that it was compiled with. Some it fixes, and the
// rest are defaults for its runs.
#pragma once

#include "io/json.h"
#include "trainer/options.h"

namespace lockstep::trainer {

// From options that have been settled.
Json DefaultFlags(const Options& options);
Json FixedFlags(const Options& options);

// Before SettleFlags: opens --program, refuses the flags that contradict it, and fills in the rest.
void AdoptProgram(Options& options);

// After it, when the launcher and the batch sizes have had their say.
void CheckLayoutOfProgram(const Options& options);

}  // namespace lockstep::trainer
