// What every command starts from: the model's source, the tokenizer and the task.
#pragma once

#include <memory>
#include <string>

#include "core/scoped.h"
#include "trainer/samples.h"
#include "trainer/task.h"

namespace lockstep::trainer {

// From the constructor to the end of OpenModel, rank 0 goes first, so that a model is downloaded
// once. The others wait for as long as it works, and then all compare what they have read.
class Job {
 public:
  // Also sets the process's threads and instruction set. Reads no weights yet.
  explicit Job(Options options);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  const Options& options() const { return options_; }
  const TaskContext& context() const { return context_; }
  const Task& task() const { return *task_; }
  const models::Family& family() const { return source_.family(); }

  // For planning other layouts: the options are `other` while the result lives.
  ScopedValue<Options> Supposing(Options other) { return {options_, std::move(other)}; }

  // `files` is a file or a glob. Keeps the first `limit` examples, unless that is zero.
  Dataset Prepare(const std::string& files, Split split, int64_t limit);

  // None without a validation file, and two for MNLI.
  std::vector<Dataset> PrepareValidation();

  // Its weights are read when they are first used. Unlike the second, the first involves no other
  // rank.
  models::LoadedModel BuildModel();
  models::LoadedModel OpenModel();

  // Leaves this rank its part of the weights. `sample` is a typical batch, by which a pipeline's
  // stages are balanced.
  void LayOut(const models::LoadedModel& loaded, const std::vector<Example>& sample) const;

  // The last two.
  models::LoadedModel LoadModel();

  // With keys of zero.
  Batch CollateSample(const std::vector<Example>& sample) const;

 private:
  void CutIntoStages(const models::Model& model, const std::vector<Example>& sample) const;

  Options options_;
  models::ModelSource source_;
  TaskContext context_;
  std::optional<SampleFiles> samples_;
  std::unique_ptr<Task> task_;
  Json read_ = Json::Object{};
};

}  // namespace lockstep::trainer
