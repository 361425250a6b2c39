#include "trainer/setup/infer_task.h"

#include "core/status.h"
#include "data/files/conll.h"
#include "io/progress.h"
#include "trainer/config/flag_table.h"
#include "trainer/setup/first_row.h"
#include "trainer/setup/usual_columns.h"
#include "trainer/spec.h"
#include "trainer/tasks/labels/labels.h"
#include "trainer/tasks/task.h"

namespace lockstep::trainer {
namespace {

bool HasTaggedWords(const Options& options) {
  if (IsConllFile(MainFiles(options)) || options.Given("tag_names")) return true;
  for (const std::string_view words : WordsIn(kWordColumns)) {
    const std::optional<Row> row = FirstRowNaming(options, std::string(words));
    if (row && (options.Given("label_column") || !FirstColumnOf(*row, kTagColumns).empty()))
      return true;
  }
  return false;
}

}  // namespace

bool HasLabelledTexts(const Options& options, bool as_pairs) {
  Options usual = options;
  TakeUsualColumns(usual, "regression", /*keeps_count=*/false);
  const std::optional<Row> row = FirstRowNaming(usual, usual.data.text_column);
  return row && !row->Find(usual.data.label_column).is_null() &&
         (!as_pairs || !usual.data.text_pair_column.empty());
}

std::string_view TaskOfData(const Options& options, bool reads_plain_text) {
  if (options.command != kTrain || options.data.reading < Reading::kStrict) return "";
  const std::optional<Row> row = FirstRow(options, {options.data.text_column});
  if (row && IsTokenized(*row)) return "";
  const bool has_text = row && row->Find(options.data.text_column).Is<std::string>();
  if (!has_text && HasTaggedWords(options)) return "token_classification";
  if (const std::optional<Row> pair = FirstRowNaming(options, "rejected");
      pair && FirstColumnOf(*pair, "text messages conversations completion").empty())
    return "dpo";
  const bool means_labels =
      options.Given("label_column") || options.Given("label_separator") ||
      options.Given("class_weights") ||
      ((!has_text || !reads_plain_text || options.output.do_predict) && HasLabelledTexts(options));
  return means_labels ? "classification" : "";
}

bool TrainsReranker(const TaskContext& context) {
  const DataFlags& flags = context.flags;
  const Json& config = context.config;
  if (context.command != kTrain || flags.reading < Reading::kStrict || context.spec.loss ||
      !flags.task_name.empty() || config["problem_type"] == Json("regression"))
    return false;
  // sentence-transformers marks its cross-encoders, and trains them so on any share from 0 to 1.
  const bool takes_shares = flags.task == "classification" || config.Has("sentence_transformers") ||
                            config.Has("sbert_ce_default_activation_function");
  const auto check_labels = [&] {
    DataFile file(MatchFiles(flags.train_file)[0], context.dialect);
    Labels::Scores().Read(
        flags, file, Split::kTraining, [&](const Row&, std::optional<float> label) {
          Require(label == 0 || label == 1 || (takes_shares && label > 0 && label < 1),
                  "it is a score");
        });
  };
  return CatchErrors(check_labels).ok();
}

// A language model is what a base model's folder names, and seldom what labelled rows are meant
// for.
void ReportUnusedLabels(const Options& options, std::string_view task, bool can_classify) {
  if (options.command != kTrain && options.command != kEval) return;
  const std::optional<Row> row = FirstRow(options, {options.data.text_column});
  if (!row || (IsTokenized(*row) && task == "ernie_pretrain")) return;
  for (const char* column : {"label", "labels", "class", "category", "sentiment", "target"}) {
    const Json& label = row->Find(column);
    if (label.is_null() || label.Is<Json::Array>() || SameName(column, options.data.text_column))
      continue;
    return Note(
        absl::StrCat("Warning: the labels in the column '", column,
                     "' are unused: without --task, this model's task is ", task,
                     ", which learns and scores only the text. To predict the labels, give ",
                     can_classify ? "--task=classification or --task=regression"
                                  : "a model such as BERT, and --task=classification"));
  }
}

}  // namespace lockstep::trainer
