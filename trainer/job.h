// What every command starts from: the model's source, the tokenizer and the task.
#pragma once

#include <memory>
#include <string>

#include "trainer/task.h"

namespace lockstep::trainer {

// From the constructor to the end of LoadModel, rank 0 goes first, so that a model is downloaded
// once. The others wait with no deadline.
class Job {
 public:
  // Also sets the process's threads and instruction set. Reads no weights yet.
  explicit Job(const Options& options);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  const Options& options() const { return context_.options; }
  const TaskContext& context() const { return context_; }
  const Task& task() const { return *task_; }

  // `files` is a file or a glob. Keeps the first `limit` examples, unless that is zero.
  Dataset Prepare(const std::string& files, Split split, int64_t limit) const;

  // None without a validation file, and two for MNLI.
  std::vector<Dataset> PrepareValidation() const;

  // Leaves this rank its part of the weights. `sample` is a typical batch, by which a pipeline's
  // stages are balanced.
  models::LoadedModel LoadModel(const std::vector<Example>& sample = {Example()});

 private:
  void LayOut(const models::LoadedModel& loaded, const std::vector<Example>& sample) const;

  models::ModelSource source_;
  TaskContext context_;
  std::unique_ptr<Task> task_;
};

}  // namespace lockstep::trainer
