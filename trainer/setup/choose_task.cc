#include "trainer/setup/choose_task.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "core/text.h"
#include "io/progress.h"
#include "models/heads/pooling.h"
#include "trainer/config/flag_table.h"
#include "trainer/config/flags.h"
#include "trainer/setup/infer_task.h"
#include "trainer/setup/read_files.h"
#include "trainer/setup/usual_columns.h"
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
  static const auto* const choices = new std::vector<TaskChoice>{
      {"causal_lm", Head::kCausalLm, MakeCausalLm},
      {"masked_lm", Head::kMaskedLm, MakeMaskedLm},
      {"ernie_pretrain", Head::kPretraining, MakeErniePretrain},
      {"classification", Head::kClassifier, MakeClassification},
      {"regression", Head::kClassifier, MakeRegression},
      {"reranking", Head::kClassifier, MakeReranking},
      {"token_classification", Head::kTokenClassifier, MakeTokenClassification},
      {"embedding", Head::kEmbedding, MakeEmbedding},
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
  std::vector<std::string_view> unread;
  for (const Flag& flag : AllFlags()) {
    if (!is_read(flag)) unread.push_back(flag.name);
  }
  RefuseFlags(options, unread, "on " + shown);
}

bool HasOneLogit(const TaskContext& context, models::ModelSource& source) {
  return source.DefaultHead() == Head::kClassifier && models::Config(context.config).Labels() == 1;
}

// Without --task. Empty if neither the model nor the data say.
std::string_view ImpliedTask(const Options& options, const TaskContext& context,
                             models::ModelSource& source) {
  if (HasOneLogit(context, source))
    return context.config["problem_type"] == Json(models::kMultiLabelProblem) ? "reranking"
                                                                              : "regression";
  const std::optional<Head> head = source.DefaultHead();
  // Labelled pairs may be meant for a loss that the task embedding lacks.
  const bool is_unclear =
      head == Head::kEmbedding && options.command != kPredict && HasLabelledTexts(options);
  if (!(head && models::HasClasses(*head)) && options.data.task_name.empty() &&
      !(is_unclear && HasLabelledTexts(options, /*as_pairs=*/true))) {
    const std::string_view task =
        TaskOfData(options, /*reads_plain_text=*/head != Head::kEmbedding);
    if (!task.empty() && source.HasHead(HeadOfTask(task))) {
      Note(absl::StrCat("By the data, since there is no --task: --task=", task));
      return task;
    }
  }
  return head && !is_unclear ? std::ranges::find(TaskChoices(), *head, &TaskChoice::head)->name
                             : "";
}

// Says what the model's head is, if it is for labels of another kind than `wanted`. Its weights
// may still have the same names and shapes.
std::string ForeignHead(const Json& config, Head wanted) {
  if (!config["architectures"].Is<Json::Array>()) return "";
  const auto other =
      wanted == Head::kTokenClassifier
          ? std::pair{"ForSequenceClassification", "labels a whole text"}
          : std::pair<const char*, const char*>{"ForTokenClassification", "labels each token"};
  for (const Json& architecture : config["architectures"].AsArray()) {
    for (const auto& [end, does] : {other,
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

void SetForeignHeadAside(TaskContext& context, const TaskChoice& task) {
  const std::string foreign = ForeignHead(context.config, task.head);
  if (foreign.empty()) return;
  Require(context.command == kTrain, "the model's ", foreign, ", so what it gives for ",
          task.head == Head::kClassifier ? "a whole text" : "a word",
          " means nothing; first train it with --task=", task.name);
  if (context.flags.reading < Reading::kStrict) return;
  Note(absl::StrCat("The model's ", foreign,
                    ". Its labels are dropped, and the head is trained for ", task.name));
  for (const char* key : {"id2label", "label2id", "num_labels"}) context.config.Erase(key);
}

// As in Transformers' script, RoBERTa reads a sentence's first word as it reads the others. The
// saved tokenizer keeps that setting.
void SpaceFirstWord(TaskContext& context, const std::string& model_type) {
  if (model_type != "roberta" || context.command != kTrain || !context.tokenizer) return;
  Tokenizer::Files files = context.tokenizer->files();
  std::string& text = files.try_emplace("tokenizer_config.json", "{}").first->second;
  Json config = Json::Parse(text);
  config.Set("add_prefix_space", true);
  text = config.ToPrettyString();
  context.tokenizer = Tokenizer::FromFiles(std::move(files), {.model_type = model_type});
}

void SettleColumns(Options& options, TaskContext& context, std::string_view task) {
  const bool keeps_count =
      !options.data.task_name.empty() ||
      (options.command != kTrain && context.config.Has(models::kSavedFlagsKey));
  const std::string taken = TakeUsualColumns(options, task, keeps_count);
  if (!taken.empty()) Note("By the columns' names, since no flag says otherwise:" + taken);
  context.dialect = DialectOf(options);
}

// Makes the context fit the task, and refuses what does not.
void PrepareFor(const TaskChoice& task, const Options& options, TaskContext& context,
                models::ModelSource& source) {
  const bool is_implied = options.data.task.empty() && options.data.task_name.empty();
  if (options.command != kGenerate && options.command != kChat) {
    RefuseOtherFlags(
        options, {task.name},
        absl::StrCat("the task ", task.name,
                     is_implied ? ", which this model has unless --task names another" : ""));
  }
  context.config = source.ConfigFor(task.head);
  if (task.name == "dpo") {
    Require(options.command == kTrain,
            "--task=dpo is only for training, as its loss needs the model that the run began "
            "with; give `train` a --validation_file, and leave --task out here");
    if (options.adapter.lora_dropout > 0)
      RefuseFlags(options, {"lora_dropout"}, "on the task dpo, which has dropout off");
  } else if (models::HasClasses(task.head)) {
    SetForeignHeadAside(context, task);
    if (task.head == Head::kTokenClassifier) SpaceFirstWord(context, source.family().type);
  } else if (task.head == Head::kEmbedding) {
    const int64_t own = context.config[models::kEmbeddingKey].Int("max_seq_length", 0);
    if (own > 1 && options.data.max_seq_length == 0)
      context.max_length = std::min(own, context.limits.positions);
  } else if (task.head != Head::kSeq2Seq && is_implied) {
    ReportUnusedLabels(options, task.name, source.HasHead(Head::kClassifier));
  }
}

}  // namespace

Head HeadOfTask(std::string_view name) {
  if (name.empty()) return Head::kOwn;
  const auto found = std::ranges::find(TaskChoices(), name, &TaskChoice::name);
  Require(found != TaskChoices().end(), "there is no task '", name, "'");
  return found->head;
}

ChosenTask ChooseTask(Options& options, TaskContext& context, models::ModelSource& source) {
  if (source.HasHead(Head::kOwn)) {
    RefuseOtherFlags(options, {}, "a trainer that has its own columns");
    return {"", MakeOwnColumns(context)};
  }
  std::string_view name =
      options.data.task.empty() ? ImpliedTask(options, context, source) : options.data.task;
  if (const GlueTask* glue = FindGlueTask(options.data.task_name)) {
    const std::string_view labelled = glue->labels.empty() ? "regression" : "classification";
    name = source.HasHead(Head::kSeq2Seq) ? "seq2seq" : labelled;
    Require(options.data.task.empty() || options.data.task == name, "--task=", options.data.task,
            " contradicts --task_name, which is ", name, " for this model");
    if (name == "seq2seq") {
      const std::string shown = "a GLUE task, which has its own prompts";
      RefuseOtherFlags(options, {name, labelled}, shown);
      RefuseFlags(options, {"target_column", "source_prefix"}, "on " + shown);
      SettleColumns(options, context, labelled);
      return {"seq2seq", MakeGlueAsText(context)};
    }
  }
  SettleColumns(options, context, name);
  const bool may_rerank = name == (options.data.task.empty() ? "regression" : "classification");
  if (may_rerank && !options.stored && HasOneLogit(context, source) && TrainsReranker(context)) {
    Note(
        "The model has one logit and the labels are from 0 to 1, so the task is reranking, by "
        "binary cross-entropy; for the squared error, give --task=regression");
    SettleColumns(options, context, name = "reranking");
  }
  std::vector<std::string_view> possible;
  for (const TaskChoice& choice : TaskChoices()) {
    if (!source.HasHead(choice.head)) continue;
    possible.push_back(choice.name);
    if (choice.name != name) continue;
    PrepareFor(choice, options, context, source);
    return {std::string(name), choice.make(context)};
  }
  const std::string model = absl::StrCat("a ", source.family().type, " model");
  Require(options.command != kGenerate && options.command != kChat, model,
          " does not generate text");
  const std::string foreign = ForeignHead(context.config, Head::kClassifier);
  Fail(foreign.empty() ? "" : "the model's " + foreign + "; ",
       name.empty() ? "give --task" : absl::StrCat("the task is ", name), "; ", model,
       " has the tasks ", absl::StrJoin(possible, ", "));
}

}  // namespace lockstep::trainer
