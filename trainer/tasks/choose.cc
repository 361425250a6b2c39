// Picks the task from the flags and the model, and refuses the flags that it would not read.
#include <algorithm>

#include "absl/strings/str_join.h"
#include "trainer/flags.h"
#include "trainer/glue.h"
#include "trainer/tasks/tasks.h"

namespace lockstep::trainer {
namespace {

using models::Head;
using Flags = std::vector<std::string_view>;

struct Choice {
  std::string_view name;
  Head head;
  std::unique_ptr<Task> (*make)(const TaskContext&);
  Flags flags;  // Of those that only some tasks read.
};

const std::vector<Choice>& Choices() {
  static const auto* const choices = new std::vector<Choice>{
      {"causal_lm", Head::kCausalLm, MakeCausalLm, {"max_new_tokens"}},
      {"masked_lm", Head::kMaskedLm, MakeMaskedLm},
      {"ernie_pretrain", Head::kPretraining, MakeErniePretrain, {"label_column"}},
      {"classification",
       Head::kClassifier,
       MakeClassification,
       {"text_pair_column", "label_column"}},
      {"regression", Head::kClassifier, MakeRegression, {"text_pair_column", "label_column"}},
      {"seq2seq",
       Head::kSeq2Seq,
       MakeSeq2Seq,
       {"target_column", "source_prefix", "max_target_length", "predict_with_generate"}}};
  return *choices;
}

void RefuseOtherFlags(const Options& options, const Flags& own, const std::string& task) {
  for (const Choice& choice : Choices()) {
    for (const std::string_view flag : choice.flags) {
      if (std::ranges::count(own, flag) == 0) RefuseFlags(options, {flag}, "on " + task);
    }
  }
}

// Empty if the model does not say.
std::string_view TaskOfModel(const TaskContext& context, const models::ModelSource& source) {
  const std::optional<Head> head = source.DefaultHead();
  if (head == Head::kClassifier && models::Config(context.config).Labels() == 1)
    return "regression";
  return head ? std::ranges::find(Choices(), *head, &Choice::head)->name : "";
}

}  // namespace

Head HeadOfTask(std::string_view name) {
  if (name.empty()) return Head::kOwn;
  const auto found = std::ranges::find(Choices(), name, &Choice::name);
  Require(found != Choices().end(), "there is no task '", name, "'");
  return found->head;
}

ChosenTask ChooseTask(const TaskContext& context, const models::ModelSource& source) {
  const Options& options = context.options;
  if (source.HasHead(Head::kOwn)) {
    RefuseOtherFlags(options, {}, "a trainer that has its own columns");
    return {"", MakeOwnColumns(context)};
  }
  std::string_view name = options.task.empty() ? TaskOfModel(context, source) : options.task;
  if (const GlueTask* glue = FindGlueTask(options.task_name)) {
    name = source.HasHead(Head::kSeq2Seq)
               ? "seq2seq"
               : (glue->labels.empty() ? "regression" : "classification");
    Require(options.task.empty() || options.task == name, "--task=", options.task,
            " contradicts --task_name, which is ", name, " for this model");
    if (name == "seq2seq") {
      RefuseOtherFlags(
          options,
          {"text_pair_column", "label_column", "max_target_length", "predict_with_generate"},
          "a GLUE task, which has its own prompts");
      return {"seq2seq", MakeGlueAsText(context)};
    }
  }
  std::vector<std::string_view> possible;
  for (const Choice& choice : Choices()) {
    if (!source.HasHead(choice.head)) continue;
    possible.push_back(choice.name);
    if (choice.name != name) continue;
    if (options.command != kGenerate)
      RefuseOtherFlags(options, choice.flags, absl::StrCat("the task ", name));
    return {std::string(name), choice.make(context)};
  }
  const std::string model = absl::StrCat("a ", source.family().type, " model");
  Require(options.command != kGenerate, model, " does not generate text");
  Fail(name.empty() ? "give --task" : absl::StrCat("the task is ", name), "; ", model,
       " has the tasks ", absl::StrJoin(possible, ", "));
}

}  // namespace lockstep::trainer
