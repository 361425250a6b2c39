// The tasks.
#pragma once

#include "trainer/task.h"

namespace lockstep::trainer {

struct ChosenTask {
  std::string name;  // As --task has it, and empty for a spec's own columns.
  std::unique_ptr<Task> task;
};

// By --task or --task_name, or else by the model's own head.
ChosenTask ChooseTask(const TaskContext& context, const models::ModelSource& source);

models::Head HeadOfTask(std::string_view name);

std::unique_ptr<Task> MakeCausalLm(const TaskContext& context);
std::unique_ptr<Task> MakeMaskedLm(const TaskContext& context);
std::unique_ptr<Task> MakeErniePretrain(const TaskContext& context);
std::unique_ptr<Task> MakeClassification(const TaskContext& context);
std::unique_ptr<Task> MakeRegression(const TaskContext& context);
std::unique_ptr<Task> MakeSeq2Seq(const TaskContext& context);
std::unique_ptr<Task> MakeGlueAsText(const TaskContext& context);
std::unique_ptr<Task> MakeOwnColumns(const TaskContext& context);

}  // namespace lockstep::trainer
