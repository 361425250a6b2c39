#include "trainer/setup/choose_task.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "core/text.h"
#include "io/progress.h"
#include "trainer/config/flag_table.h"
#include "trainer/config/flags.h"
#include "trainer/setup/first_row.h"
#include "trainer/tasks/glue.h"
#include "trainer/tasks/tasks.h"

namespace lockstep::trainer {
namespace {

using models::Head;

struct TaskChoice {
  std::string_view name;
  Head head;
  std::unique_ptr<Task> (*make)(const TaskContext&);
};

const std::vector<TaskChoice>& TaskChoices() {
  static const auto* const choices =
      new std::vector<TaskChoice>{{"causal_lm", Head::kCausalLm, MakeCausalLm},
                                  {"masked_lm", Head::kMaskedLm, MakeMaskedLm},
                                  {"ernie_pretrain", Head::kPretraining, MakeErniePretrain},
                                  {"classification", Head::kClassifier, MakeClassification},
                                  {"regression", Head::kClassifier, MakeRegression},
                                  {"seq2seq", Head::kSeq2Seq, MakeSeq2Seq},
                                  {"dpo", Head::kCausalLm, MakeDpo}};
  return *choices;
}

// Refuses the flags that only tasks other than `readers` read. The message calls the task `shown`.
void RefuseOtherFlags(const Options& options, const std::vector<std::string_view>& readers,
                      const std::string& shown) {
  const auto is_read = [&](const Flag& flag) {
    const std::vector<std::string_view> tasks = WordsIn(flag.tasks);
    return tasks.empty() || std::ranges::find_first_of(tasks, readers) != tasks.end();
  };
  for (const auto& [flag, other] : {std::pair{"max_new_tokens", "max_target_length"},
                                    {"max_target_length", "max_new_tokens"}}) {
    if (options.command == kPredict && is_read(*FindFlag(other)))
      RefuseFlags(options, {flag}, absl::StrCat("on ", shown, "; give --", other));
  }
  for (const Flag& flag : AllFlags()) {
    if (!is_read(flag)) RefuseFlags(options, {flag.name}, "on " + shown);
  }
}

// Empty if the model does not say.
std::string_view TaskOfModel(const TaskContext& context, const models::ModelSource& source) {
  const std::optional<Head> head = source.DefaultHead();
  if (head == Head::kClassifier && models::Config(context.config).Labels() == 1)
    return "regression";
  return head ? std::ranges::find(TaskChoices(), *head, &TaskChoice::head)->name : "";
}

// Says what the model's head is, if it is one that no task here has. Its weights may still have a
// classifier's names and shapes.
std::string ForeignHead(const Json& config) {
  if (!config["architectures"].Is<Json::Array>()) return "";
  for (const Json& architecture : config["architectures"].AsArray()) {
    for (const auto& [end, does] : {std::pair{"ForTokenClassification", "labels each token"},
                                    {"ForMultipleChoice", "chooses among answers"},
                                    {"ForQuestionAnswering", "finds an answer in a text"}}) {
      if (architecture.Is<std::string>() && architecture.AsString().ends_with(end)) {
        return absl::StrCat("head is for another task: a ", Shortened(architecture.AsString()), " ",
                            does);
      }
    }
  }
  return "";
}

void SetForeignHeadAside(TaskContext& context, std::string_view task) {
  const std::string foreign = ForeignHead(context.config);
  if (foreign.empty()) return;
  Require(context.command == kTrain, "the model's ", foreign,
          ", so what it gives for a whole text means nothing; first train it with --task=", task);
  if (context.flags.reading < Reading::kStrict) return;
  Note(absl::StrCat("The model's ", foreign,
                    ". Its labels are dropped, and the head is trained for ", task));
  for (const char* key : {"id2label", "label2id", "num_labels"}) context.config.Erase(key);
}

// A language model is what a base model's folder names, and seldom what labelled rows are meant
// for.
void ReportUnusedLabels(const Options& options, const models::ModelSource& source,
                        std::string_view task) {
  if (options.command != kTrain && options.command != kEval) return;
  const std::optional<Row> row = FirstRow(options, {options.data.text_column});
  if (!row || (IsTokenized(*row) && task == "ernie_pretrain")) return;
  for (const char* column : {"label", "labels", "class", "category", "sentiment", "target"}) {
    const Json& label = row->Find(column);
    if (label.is_null() || label.Is<Json::Array>() || SameName(column, options.data.text_column))
      continue;
    return Note(absl::StrCat(
        "Warning: the labels in the column '", column,
        "' are unused: without --task, this model's task is ", task,
        ", which learns and scores only the text. ",
        source.HasHead(Head::kClassifier)
            ? "To predict the labels, give --task=classification or --task=regression"
            : "To predict the labels, give a BERT or ERNIE model and --task=classification"));
  }
}

}  // namespace

Head HeadOfTask(std::string_view name) {
  if (name.empty()) return Head::kOwn;
  const auto found = std::ranges::find(TaskChoices(), name, &TaskChoice::name);
  Require(found != TaskChoices().end(), "there is no task '", name, "'");
  return found->head;
}

ChosenTask ChooseTask(const Options& options, TaskContext& context,
                      const models::ModelSource& source) {
  if (source.HasHead(Head::kOwn)) {
    RefuseOtherFlags(options, {}, "a trainer that has its own columns");
    return {"", MakeOwnColumns(context)};
  }
  std::string_view name =
      options.data.task.empty() ? TaskOfModel(context, source) : options.data.task;
  if (const GlueTask* glue = FindGlueTask(options.data.task_name)) {
    const std::string_view labelled = glue->labels.empty() ? "regression" : "classification";
    name = source.HasHead(Head::kSeq2Seq) ? "seq2seq" : labelled;
    Require(options.data.task.empty() || options.data.task == name, "--task=", options.data.task,
            " contradicts --task_name, which is ", name, " for this model");
    if (name == "seq2seq") {
      const std::string shown = "a GLUE task, which has its own prompts";
      RefuseOtherFlags(options, {name, labelled}, shown);
      RefuseFlags(options, {"target_column", "source_prefix"}, "on " + shown);
      return {"seq2seq", MakeGlueAsText(context)};
    }
  }
  const bool only_generates = options.command == kGenerate || options.command == kChat;
  std::vector<std::string_view> possible;
  for (const TaskChoice& choice : TaskChoices()) {
    if (!source.HasHead(choice.head)) continue;
    possible.push_back(choice.name);
    if (choice.name != name) continue;
    if (!only_generates)
      RefuseOtherFlags(options, {name},
                       absl::StrCat("the task ", name,
                                    options.data.task.empty() && options.data.task_name.empty()
                                        ? ", which this model has unless --task names another"
                                        : ""));
    if (name == "dpo") {
      Require(options.command == kTrain,
              "--task=dpo is only for training, as its loss needs the model that the run began "
              "with; give `train` a --validation_file, and leave --task out here");
      if (options.adapter.lora_dropout > 0)
        RefuseFlags(options, {"lora_dropout"}, "on the task dpo, which has dropout off");
    } else if (choice.head == Head::kClassifier) {
      SetForeignHeadAside(context, name);
    } else if (choice.head != Head::kSeq2Seq && options.data.task.empty()) {
      ReportUnusedLabels(options, source, name);
    }
    return {std::string(name), choice.make(context)};
  }
  const std::string model = absl::StrCat("a ", source.family().type, " model");
  Require(!only_generates, model, " does not generate text");
  const std::string foreign = ForeignHead(context.config);
  Fail(foreign.empty() ? "" : "the model's " + foreign + "; ",
       name.empty() ? "give --task" : absl::StrCat("the task is ", name), "; ", model,
       " has the tasks ", absl::StrJoin(possible, ", "));
}

}  // namespace lockstep::trainer
