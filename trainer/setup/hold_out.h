// --validation_split_percentage.
#pragma once

#include "trainer/tasks/task.h"

namespace lockstep::trainer {

// Moves that share of each of the task's strata out of `training`, and returns it. The choice is
// random, but follows from the examples alone: runs with other seeds are scored on the same rows.
Dataset HoldOut(Dataset& training, const Task& task, double percentage);

}  // namespace lockstep::trainer
