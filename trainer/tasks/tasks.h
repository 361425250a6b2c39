// Makes each task. setup/choose_task.h picks one. The context must outlive it.
#pragma once

#include "trainer/tasks/task.h"

namespace lockstep::trainer {

std::unique_ptr<Task> MakeCausalLm(const TaskContext& context);
std::unique_ptr<Task> MakeDpo(const TaskContext& context);
std::unique_ptr<Task> MakeMaskedLm(const TaskContext& context);
std::unique_ptr<Task> MakeErniePretrain(const TaskContext& context);
std::unique_ptr<Task> MakeClassification(const TaskContext& context);
std::unique_ptr<Task> MakeRegression(const TaskContext& context);
std::unique_ptr<Task> MakeReranking(const TaskContext& context);
std::unique_ptr<Task> MakeTokenClassification(const TaskContext& context);
std::unique_ptr<Task> MakeEmbedding(const TaskContext& context);
std::unique_ptr<Task> MakeSeq2Seq(const TaskContext& context);
std::unique_ptr<Task> MakeGlueAsText(const TaskContext& context);
std::unique_ptr<Task> MakeOwnColumns(const TaskContext& context);

}  // namespace lockstep::trainer
