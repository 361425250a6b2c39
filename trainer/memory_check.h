// Refuses a run that cannot fit, before it allocates.
#pragma once

#include "trainer/rehearsed_rank.h"

namespace lockstep::trainer {

// All ranks call it. The limit is --memory_budget, or else what the GPU, the host or the container
// has.
void CheckMemory(Job& job, const Workload& workload);

}  // namespace lockstep::trainer
