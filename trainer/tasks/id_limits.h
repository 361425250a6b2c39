// The ids that a user's own model can take, so that a row with another is refused by its line.
#pragma once

#include <map>
#include <string>

#include "trainer/tasks/task.h"

namespace lockstep::trainer {

struct IdLimit {
  int64_t count;
  bool may_be_ignored;  // It is only ever a label, so kIgnoreLabel is allowed too.
};

// For each input that goes straight to an embedding or a cross-entropy. None for a model that
// cannot be traced.
std::map<std::string, IdLimit> IdLimitsOf(const Task& task, const TaskContext& context);

}  // namespace lockstep::trainer
