// What a stored program remembers of the flags that it was compiled with. Some it fixes, and the
// rest are defaults for its runs.
#pragma once

#include "io/json.h"
#include "trainer/config/options.h"

namespace lockstep::trainer {

// For the program's manifest, from settled options: the given flags that its runs take as defaults.
Json DefaultFlags(const Options& options);

// Also for the manifest: the flags that its runs cannot change.
Json FixedFlags(const Options& options);

// Before SettleFlags: opens --program, refuses the flags that contradict it, and fills in the rest.
void AdoptProgram(Options& options);

// After SettleFlags: throws if the count of ranks or of micro-batches is not the program's.
void CheckLayoutOfProgram(const Options& options);

}  // namespace lockstep::trainer
