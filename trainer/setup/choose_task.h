// Picks the task from the flags and the model, and refuses the flags that it would not read.
#pragma once

#include "trainer/config/options.h"
#include "trainer/tasks/task.h"

namespace lockstep::trainer {

struct ChosenTask {
  std::string name;  // As --task has it, and empty for a spec's own columns.
  std::unique_ptr<Task> task;
};

// Follows --task or --task_name, or else the model's own head or the data. It also settles what
// follows from the task: the columns that no flag names, and the context's configuration, from
// which the labels of another task's head are dropped.
ChosenTask ChooseTask(Options& options, TaskContext& context, models::ModelSource& source);

// The head that a value of --task needs.
models::Head HeadOfTask(std::string_view name);

}  // namespace lockstep::trainer
