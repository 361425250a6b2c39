#include "trainer/glue.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "core/error.h"
#include "io/file.h"

namespace lockstep::trainer {
namespace {

std::vector<GlueTask> MakeTasks() {
  const GlueTask::Field sentence = {"sentence", "sentence"};
  const std::vector<GlueTask::Field> sentences = {{"sentence1", "sentence1"},
                                                  {"sentence2", "sentence2"}};
  const std::vector<std::string> entailment = {"entailment", "not_entailment"};
  return {
      {"cola",
       "CoLA",
       {sentence},
       "label",
       {"unacceptable", "acceptable"},
       "matthews_correlation",
       false,
       {"source", "label", "mark", "sentence"}},
      {"sst2", "SST-2", {sentence}, "label", {"negative", "positive"}},
      {"mrpc",
       "MRPC",
       {{"#1 String", "sentence1"}, {"#2 String", "sentence2"}},
       "Quality",
       {"not_equivalent", "equivalent"},
       "f1"},
      {"stsb", "STS-B", sentences, "score"},
      {"qqp",
       "QQP",
       {{"question1", "question1"}, {"question2", "question2"}},
       "is_duplicate",
       {"not_duplicate", "duplicate"},
       "f1"},
      {"mnli",
       "MNLI",
       {{"sentence1", "premise"}, {"sentence2", "hypothesis"}},
       "gold_label",
       {"entailment", "neutral", "contradiction"},
       "",
       true},
      {"qnli", "QNLI", {{"question", "question"}, sentence}, "label", entailment},
      {"rte", "RTE", sentences, "label", entailment},
  };
}

void FindFiles(const GlueTask& task, Options& options) {
  Require(IsFolder(options.data_dir), "--data_dir: there is no folder ", options.data_dir);
  const std::string inner = JoinPath(options.data_dir, task.folder);
  const std::string folder = IsFolder(inner) ? inner : options.data_dir;
  const bool mnli = task.name == "mnli";
  const std::string dev = JoinPath(folder, mnli ? "dev_matched.tsv" : "dev.tsv");
  if (options.command == kTrain && options.train_file.empty())
    options.train_file = JoinPath(folder, "train.tsv");
  if (options.command == kPredict) {
    if (options.test_file.empty())
      options.test_file = JoinPath(folder, mnli ? "test_matched.tsv" : "test.tsv");
  } else if (options.validation_file.empty() && options.do_eval &&
             (options.command == kEval || IsFile(dev))) {
    options.validation_file = dev;
    if (mnli) options.mismatched_file = JoinPath(folder, "dev_mismatched.tsv");
  }
}

}  // namespace

const GlueTask* FindGlueTask(std::string_view name) {
  static const auto* const tasks = new std::vector(MakeTasks());
  if (name.empty()) return nullptr;
  std::vector<std::string> names;
  for (const GlueTask& task : *tasks) {
    if (task.name == absl::StrReplaceAll(absl::AsciiStrToLower(name), {{"-", ""}})) return &task;
    names.push_back(task.name);
  }
  Fail("--task_name=", name, ": it must be one of: ", absl::StrJoin(names, ", "));
}

void ApplyGluePreset(Options& options) {
  const GlueTask* task = FindGlueTask(options.task_name);
  if (task == nullptr) return;
  if (!options.Given("text_column")) options.text_column = task->fields[0].column;
  Require(task->fields.size() > 1 || options.text_pair_column.empty(),
          "--text_pair_column has no effect on ", task->name, ", which has single sentences");
  if (options.text_pair_column.empty() && task->fields.size() > 1)
    options.text_pair_column = task->fields[1].column;
  if (!options.Given("label_column")) options.label_column = task->label_column;
  if (!options.data_dir.empty()) FindFiles(*task, options);
}

}  // namespace lockstep::trainer
