// Refuses a run whose ranks were not started alike. All ranks call these, and all throw.
#pragma once

#include "io/json.h"
#include "trainer/config/options.h"

namespace lockstep::trainer {

// Throws, naming the first member of `own` in which a rank differs from rank 0.
void CheckRanksAgree(const Json& own);

// Compares the program's build, the command, and all flags that are not Flag::kPerHost.
void CheckRanksStartAlike(const Options& options);

}  // namespace lockstep::trainer
