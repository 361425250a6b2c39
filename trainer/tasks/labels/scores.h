// The scores of a regression. A file has one decimal mark, which its scores show or a flag gives.
#pragma once

#include <functional>

#include "trainer/tasks/task.h"

namespace lockstep::trainer {

// Throws for a score whose value the file leaves in doubt.
void ReadScores(const DataFlags& flags, DataFile& file,
                const std::function<void(const Row&, float)>& visit);

}  // namespace lockstep::trainer
