#include "trainer/tasks/labels/labels.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_join.h"
#include "core/text.h"
#include "io/markdown.h"
#include "io/progress.h"
#include "trainer/tasks/labels/label_column.h"
#include "trainer/tasks/labels/scores.h"

namespace lockstep::trainer {
namespace {

using Names = std::vector<std::string>;

Names Numbers(size_t count) {
  Names names;
  for (size_t i = 0; i < count; ++i) names.push_back(absl::StrCat(i));
  return names;
}

// The first few of `count` items.
std::string Listed(size_t count, const std::function<std::string(size_t)>& item) {
  constexpr size_t kShown = 8;
  Names shown;
  for (size_t i = 0; i < std::min(count, kShown); ++i) shown.push_back(item(i));
  return absl::StrCat(absl::StrJoin(shown, ", "),
                      count > kShown ? absl::StrCat(" and ", count - kShown, " more") : "");
}

std::string Listed(const Names& names) {
  return Listed(names.size(), [&](size_t i) { return Shortened(names[i]); });
}

void ReportJoinedLabels(const ClassNames& classes) {
  for (const std::string& name : classes.names()) {
    const size_t at = name.find_first_of("|;,");
    if (at == std::string::npos || !classes.Find(name.substr(0, at))) continue;
    return Note(absl::StrCat("Warning: '", Shortened(name),
                             "' is one class; if it stands for several, give --label_separator='",
                             name.substr(at, 1), "'"));
  }
}

}  // namespace

// A number stands for a class's id, unless numbers are the classes' names.
void Labels::Name(ClassNames classes, Reading reading) {
  classes_ = std::move(classes);
  if (classes_.has_numbers()) return;
  numbers_ = ClassNames(Numbers(names().size()), reading);
  ids_of_numbers_.resize(names().size());
  std::iota(ids_of_numbers_.begin(), ids_of_numbers_.end(), 0);
}

std::optional<int> Labels::IdOf(const std::string& label) const {
  if (const std::optional<int> id = classes_.Find(label)) return id;
  const std::optional<int> number = numbers_.Find(label);
  return number ? std::optional(ids_of_numbers_[*number]) : std::nullopt;
}

void Labels::Survey(const TaskContext& context, const ClassNames& model, const LabelWalk& walk) {
  const DataFlags& flags = context.flags;
  const LabelSurvey found = SurveyLabels(context, model, walk);
  Require(!found.labels.empty(), flags.train_file, " holds no examples",
          flags.skip_unlabelled_rows ? " that have a label; check --label_column" : "");
  // Tokenized rows hold the model's own ids. Numbers in other files do if they cover all of them,
  // or if the configuration was written for this run. Lists of tags seldom cover all.
  const size_t count = model.names().empty() && found.tokenized ? 2 : model.names().size();
  const ClassNames ids(Numbers(count), flags.reading);
  const bool unnamed = model.names().empty() || model.names()[0] == "LABEL_0";
  const bool are_ids = count > 1 && (unnamed || !model.has_numbers()) && ids.HasAll(found.labels) &&
                       (found.tokenized || context.fresh_weights || found.labels.size() == count ||
                        (walk && !unnamed));
  if ((count > 1 && model.HasAll(found.spellings)) || (are_ids && !unnamed)) {
    Name(model, flags.reading);
  } else if (are_ids) {
    Names numbers = ids.names();
    for (const std::string& label : found.labels) numbers[*ids.Find(label)] = label;
    Name({std::move(numbers), flags.reading}, flags.reading);
  } else {
    Require(found.labels.size() > 1, flags.train_file, " has only the label '",
            Shortened(found.labels[0]), "'; classification needs two or more");
    Name({found.labels, flags.reading}, flags.reading);
    replaced_ = model.names();
  }
  Note(absl::StrCat(names().size(), " classes: ", Listed(names())));
  if (!walk) ReportJoinedLabels(classes_);
  trained_.resize(names().size());
  for (const std::string& label : found.spellings) trained_[*IdOf(label)] = true;
  Names unseen;
  for (size_t id = 0; id < trained_.size(); ++id) {
    if (!trained_[id]) unseen.push_back(names()[id]);
  }
  if (!unseen.empty())
    Note("The model keeps these classes, though no training row has them: " + Listed(unseen));
}

Labels Labels::Numbered(const TaskContext& context, size_t count) {
  Labels labels;
  const ClassNames model = ClassesOfModel(context);
  const Reading reading = context.flags.reading;
  labels.Name(model.names().size() == count ? model : ClassNames(Numbers(count), reading), reading);
  return labels;
}

int Labels::IdOfListed(const std::string& label) const {
  const std::optional<int> id = IdOf(label);
  if (!id) RefuseLabel(label);
  return *id;
}

void Labels::RefuseLabel(const std::string& label) const {
  Fail("the label '", Shortened(label),
       trained_.empty() ? "' is not one that the model has" : "' was not seen in training",
       "; the classes are: ", Listed(names()));
}

Labels Labels::Classes(const TaskContext& context, const LabelWalk& walk) {
  Labels labels;
  const Reading reading = context.flags.reading;
  const ClassNames model = ClassesOfModel(context);
  if (const GlueTask* glue = FindGlueTask(context.flags.task_name)) {
    const bool matches = model.names().size() == glue->labels.size() && model.HasAll(glue->labels);
    labels.Name(matches ? model : ClassNames(glue->labels, reading), reading);
    if (!matches) labels.replaced_ = model.names();
    // In GLUE's files a number is a place in GLUE's own order.
    for (size_t i = 0; i < glue->labels.size(); ++i)
      labels.ids_of_numbers_[i] = *labels.classes_.Find(glue->labels[i]);
  } else if (!context.flags.train_file.empty()) {
    labels.Survey(context, model, walk);
  } else {
    Require(model.names().size() != 1,
            "the model has one output, which is a score; use --task=regression");
    labels.Name(model.names().empty() ? ClassNames({"LABEL_0", "LABEL_1"}, reading) : model,
                reading);
  }
  return labels;
}

std::string Labels::NoteOnHead(bool is_new) const {
  if (!replaced_ || (is_new && replaced_->empty())) return "";
  if (is_new) {
    return absl::StrCat("The labels are not the model's classes (", Listed(*replaced_),
                        "), and replace them in a new head");
  }
  const auto renaming = [&](size_t i) {
    return absl::StrCat(
        i < replaced_->size() ? Shortened((*replaced_)[i]) : absl::StrCat("LABEL_", i), " becomes ",
        Shortened(names()[i]));
  };
  return "The labels are not the model's classes. Its head keeps its weights, and " +
         Listed(names().size(), renaming);
}

void Labels::Read(const DataFlags& flags, DataFile& file, Split split,
                  const std::function<void(const Row&, std::optional<float>)>& visit) const {
  if (split == Split::kTest)
    return file.ReadRows(SentenceFormat(flags, split), [&](const Row& row) { visit(row, {}); });
  if (are_scores()) return ReadScores(flags, file, visit);
  // In GLUE's files, and for classes that have no names, numbers are what one expects.
  const bool expects_numbers = !flags.task_name.empty() || names()[0] == "LABEL_0";
  const std::string as_ids =
      absl::StrCat("numbers are read as the ids of the model's classes (",
                   Listed(names().size(),
                          [&](size_t i) { return absl::StrCat(i, " is ", Shortened(names()[i])); }),
                   ")");
  std::string respelled;
  std::optional<int> only_on_top;  // The class of line 1, until another row has it.
  ForEachLabel(flags, file, &classes_, [&](const Row& row, const WrittenLabel& label) {
    const std::optional<int> id = IdOf(label.text);
    if (!id || (!trained_.empty() && !trained_[*id])) RefuseLabel(label.text);
    if (!classes_.Find(label.text)) {
      if (!expects_numbers) file.Report(row.line(), as_ids);
    } else if (label.text != names()[*id]) {
      if (respelled.empty()) {
        respelled =
            absl::StrCat("read as a class that is spelled otherwise, as '", Shortened(label.text),
                         "' is read as '", Shortened(names()[*id]), "'");
      }
      file.Report(row.line(), respelled);
    }
    if (id == only_on_top) only_on_top.reset();
    if (row.line() == 1) only_on_top = id;
    visit(row, static_cast<float>(*id));
  });
  if (only_on_top && split == Split::kTraining && !flags.column_names.empty() &&
      file.delimiter() != 0) {
    file.Report(
        1, absl::StrCat("Warning: only one row has the class '", Shortened(names()[*only_on_top]),
                        "'; drop --column_names and give --text_column and --label_column if this "
                        "is a header"));
  }
}

Json Labels::Key() const {
  Json::Array key(names().begin(), names().end());
  key.insert(key.end(), ids_of_numbers_.begin(), ids_of_numbers_.end());
  for (const bool trained : trained_) key.emplace_back(trained);
  return key;
}

void Labels::Configure(Json& config) const {
  models::SetLabels(config, are_scores() ? Names{"LABEL_0"} : names(), are_scores());
}

void Labels::Score(const metrics::Values& predicted, const metrics::Values& gold,
                   const GlueTask* glue, Json& out) const {
  if (are_scores()) {
    out.Set("eval_pearson", metrics::Pearson(predicted, gold));
    out.Set("eval_spearman", metrics::Spearman(predicted, gold));
    out.Set("eval_spearmanr", out["eval_spearman"]);  // Transformers' name.
    out.Set("eval_mse", metrics::MeanSquaredError(predicted, gold));
    return;
  }
  out.Set("eval_accuracy", metrics::Accuracy(predicted, gold));
  metrics::SetClassMetrics(metrics::CountClasses(names(), predicted, gold), out);
  out.Set("eval_f1", out["eval_macro_f1"]);
  if (glue == nullptr || glue->metric.empty()) return;
  const auto positives = [positive = ids_of_numbers_[1]](metrics::Values values) {
    for (double& value : values) value = value == positive ? 1 : 0;
    return values;
  };
  out.Set("eval_" + glue->metric, (glue->metric == "f1" ? metrics::F1 : metrics::Pearson)(
                                      positives(predicted), positives(gold)));
}

std::string Labels::Report(const metrics::Values& predicted, const metrics::Values& gold) const {
  if (are_scores()) return "";
  const metrics::Classes classes = metrics::CountClasses(names(), predicted, gold);
  std::string report = absl::StrCat(metrics::ClassTable(classes), "\n",
                                    metrics::ConfusionTable(names(), predicted, gold));
  if (classes.size() > 1 && std::ranges::count(predicted, predicted[0]) == std::ssize(predicted)) {
    absl::StrAppend(&report, "\nWarning: the model gives '",
                    MarkdownText(Shortened(names()[static_cast<size_t>(predicted[0])])),
                    "' for every row. Train for longer, or with --class_weights=balanced.\n");
  }
  return report;
}

}  // namespace lockstep::trainer
