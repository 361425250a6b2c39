// The built-in tasks.
#pragma once

#include "trainer/task.h"

namespace lockstep::trainer {

// By --task or --task_name, or else by the model's own head.
std::unique_ptr<Task> ChooseTask(const TaskContext& context, const models::ModelSource& source);

std::unique_ptr<Task> MakeCausalLm(const TaskContext& context);
std::unique_ptr<Task> MakeMaskedLm(const TaskContext& context);
std::unique_ptr<Task> MakeErniePretrain(const TaskContext& context);
std::unique_ptr<Task> MakeClassification(const TaskContext& context);
std::unique_ptr<Task> MakeRegression(const TaskContext& context);
std::unique_ptr<Task> MakeSeq2Seq(const TaskContext& context);
std::unique_ptr<Task> MakeGlueAsText(const TaskContext& context);

}  // namespace lockstep::trainer
