#include "trainer/tasks/glue.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "core/error.h"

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

}  // namespace lockstep::trainer
