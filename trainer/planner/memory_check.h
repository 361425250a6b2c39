// Refuses a run that cannot fit, before it allocates.
#pragma once

#include "trainer/planner/dry_run_rank.h"

namespace lockstep::trainer {

// Throws, with advice, if the forecast peak is over the limit. All ranks call it. The limit is
// --memory_budget, or else what the GPU, the host or the container has.
void CheckMemory(Setup& setup, const Workload& workload);

}  // namespace lockstep::trainer
