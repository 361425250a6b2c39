// Picks the task from the flags and the model, and refuses the flags that it would not read.
#pragma once

#include "trainer/config/options.h"
#include "trainer/tasks/task.h"

namespace lockstep::trainer {

struct ChosenTask {
  std::string name;  // As --task has it, and empty for a spec's own columns.
  std::unique_ptr<Task> task;
};

// Follows --task or --task_name, or else the model's own head. If that head is for another task,
// its labels are dropped from the context's configuration.
ChosenTask ChooseTask(const Options& options, TaskContext& context,
                      const models::ModelSource& source);

// The head that a value of --task needs.
models::Head HeadOfTask(std::string_view name);

}  // namespace lockstep::trainer
