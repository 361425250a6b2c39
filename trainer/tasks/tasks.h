// The built-in tasks.
#pragma once

#include "trainer/task.h"

namespace lockstep::trainer {

std::unique_ptr<Task> MakeCausalLm(const TaskContext& context);

}  // namespace lockstep::trainer
