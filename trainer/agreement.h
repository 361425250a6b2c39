// Refuses a job whose ranks were not started alike. All ranks call these, and all throw.
#pragma once

#include "io/json.h"
#include "trainer/options.h"

namespace lockstep::trainer {

// Names the first member of `own` in which a rank differs from rank 0.
void CheckRanksAgree(const Json& own);

// The build, the command and the flags, but for those that suit each host.
void CheckRanksStartAlike(const Options& options);

}  // namespace lockstep::trainer
