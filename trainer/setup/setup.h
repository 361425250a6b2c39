// What every command starts from: the model's source, the tokenizer and the task.
#pragma once

#include <memory>
#include <string>

#include "core/scoped.h"
#include "io/markdown.h"
#include "trainer/setup/read_files.h"
#include "trainer/setup/samples.h"
#include "trainer/tasks/task.h"

namespace lockstep::trainer {

// The member of a program's manifest that says its batches have no padding.
inline constexpr char kUnpaddedKey[] = "unpadded_rows";

// Make one, prepare the data, and then open the model. Rank 0 goes through that first, so that a
// model is downloaded once. The others wait, and OpenModel checks that all have read the same.
class Setup {
 public:
  // Also sets the process's threads and instruction set. Reads no weights yet.
  explicit Setup(Options options);
  Setup(const Setup&) = delete;
  Setup& operator=(const Setup&) = delete;

  const Options& options() const { return options_; }
  const TaskContext& context() const { return context_; }
  const Task& task() const { return *task_; }
  const models::Family& family() const { return source_.family(); }

  // For planning other layouts: the options are `other` while the result lives.
  ScopedValue<Options> Supposing(Options other) { return {options_, std::move(other)}; }

  // The examples of --train_file, less any that are held out. It comes before PrepareValidation.
  Dataset PrepareTraining();

  // For `predict`: reads --test_file into `folder`, which is empty, so that `listener` hears every
  // row. Notes call the file `name`, if that is set.
  Dataset PrepareTest(const std::string& name, const std::string& folder,
                      const RowListener& listener);

  // The validation sets: none without validation data, and two for MNLI.
  std::vector<Dataset> PrepareValidation();

  // The path and the SHA-256 of each file that those two have read.
  const TextRows& checksums() const { return checksums_; }

  // The model, whose weights are read when they are first used. It involves no other rank.
  models::LoadedModel BuildModel();

  // BuildModel for all ranks together. It tells the user of unused and new weights, but not of new
  // ones if the run `resumes`, as a checkpoint will replace them.
  models::LoadedModel OpenModel(bool resumes = false);

  // Leaves this rank its part of the weights. `sample` is a typical batch, by which a pipeline's
  // stages are balanced. Returns where those begin.
  std::vector<std::string> Parallelize(const models::LoadedModel& loaded,
                                       const std::vector<Example>& sample) const;

  // HoldFrozenWeights and Parallelize, with a note to the user on where the stages begin.
  void LayOut(const models::LoadedModel& loaded, const std::vector<Example>& sample) const;

  // OpenModel and then LayOut, for a command that does not train.
  models::LoadedModel LoadModel();

  // A batch that stands for others, in planning and compiling. Its random keys are zero.
  Batch CollateSample(const std::vector<Example>& sample) const;

  // Batches are padded while the result lives.
  ScopedValue<bool> Padding() { return {context_.pads_rows, true}; }

 private:
  // Tokenizes `files`, a file or a glob, or finds them in the cache.
  Dataset Prepare(const std::string& files, Split split);

  Dataset::Builder BuilderOf(const std::string& name, const std::vector<std::string>& paths,
                             Split split, const RowListener& listener) const;

  // Tells what reading found, and keeps what the ranks must agree on.
  void TakeNote(const std::string& name, const std::vector<std::string>& paths,
                const Dataset& dataset);

  Options options_;
  models::ModelSource source_;
  TaskContext context_;
  std::optional<SampleFiles> samples_;
  std::unique_ptr<Task> task_;
  std::optional<Dataset> held_out_;
  TextRows checksums_;
  Json::Array taught_ends_;     // The tokens with which the training data end a text or a turn.
  Json read_ = Json::Object{};  // What this rank has read, for comparing with the others.
};

}  // namespace lockstep::trainer
