#include "trainer/tasks/labels.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "core/text.h"
#include "data/unicode.h"
#include "io/progress.h"

namespace lockstep::trainer {
namespace {

using Names = std::vector<std::string>;

constexpr size_t kMaxClasses = 100'000;

std::optional<double> NumberIn(std::string_view text) {
  double value = 0;
  return absl::SimpleAtod(text, &value) && std::isfinite(value) ? std::optional(value)
                                                                : std::nullopt;
}

// What spreadsheets and data frames write where a value is missing.
bool IsMissingValue(const std::string& label) {
  const std::string lower = Lowercase(label);
  return lower == "nan" || lower == "n/a" || lower == "#n/a" || lower == "inf" ||
         (lower.starts_with('#') && (lower.ends_with('!') || lower.ends_with('?')));
}

// One spelling for each label: 1, "1", " 1" and "1.0" are the same class.
std::string LabelText(const Row& row, const std::string& column) {
  // A tokenized row may have Transformers' plural.
  const Json& label = row.Find(column).is_null() && row.Find("labels").is_number()
                          ? row.Find("labels")
                          : row.Get(column);
  Require(!label.Is<Json::Array>() && !label.Is<Json::Object>(), "'", column,
          "' must be one class or score");
  const std::string written = label.Is<std::string>() ? label.AsString() : label.ToString();
  std::string text = NormalizeUnicode(StripWhitespace(written), "NFKC");
  Require(!text.empty(), "the label is empty");
  if (text.ends_with(".0") && NumberIn(text)) text.resize(text.size() - 2);
  return text;
}

float ScoreIn(const std::string& text) {
  // A decimal comma, unless it could also separate thousands.
  const size_t comma = text.find(',');
  Require(comma == std::string::npos || text.size() - comma != 4 || text.starts_with("0,") ||
              text.starts_with("-0,"),
          "the comma in '", text,
          "' could mark decimals or thousands; write the score with a point");
  const std::optional<double> score = NumberIn(absl::StrReplaceAll(text, {{",", "."}}));
  if (!score || std::abs(*score) > 1e30) Fail("the score '", Shortened(text), "' is not a number");
  return static_cast<float>(*score);
}

// Empty if the configuration does not say how many there are.
Names ModelNames(const Json& config) {
  if (config["id2label"].is_null() && config["label2id"].is_null() &&
      config["num_labels"].is_null())
    return {};
  Names names(models::Config(config).Labels());
  for (size_t i = 0; i < names.size(); ++i)
    names[i] = config["id2label"].String(absl::StrCat(i), absl::StrCat("LABEL_", i));
  if (config["label2id"].is_null() || !config["id2label"].is_null()) return names;
  for (const auto& [name, id] : config["label2id"].AsObject()) {
    Require(id.AsInt() >= 0 && id.AsInt() < std::ssize(names), "\"label2id\" gives '", name,
            "' an id out of range");
    names[id.AsInt()] = name;
  }
  return names;
}

bool AllAmong(const Names& labels, const Names& names) {
  std::set<std::string> known;
  for (const std::string& name : names) known.insert(Lowercase(name));
  return std::ranges::all_of(
      labels, [&](const std::string& label) { return known.contains(Lowercase(label)); });
}

Names Numbers(size_t count) {
  Names names;
  for (size_t i = 0; i < count; ++i) names.push_back(absl::StrCat(i));
  return names;
}

struct Found {
  Names labels;  // Sorted: by value if all are numbers.
  bool tokenized = false;
};

Found FindLabels(const Options& options) {
  Found found;
  std::map<std::string, std::string> spellings;
  for (const std::string& path : MatchFiles(options.train_file)) {
    ReadRows(path, SentenceFormat(options, Split::kTraining), [&](const Row& row) {
      const std::string label = LabelText(row, options.label_column);
      const std::string& first =
          spellings.emplace(Lowercase(absl::StripSuffix(label, ".")), label).first->second;
      Require(first == label, "the label '", label, "' differs from the earlier '", first,
              "' only in case or a full stop; use one spelling");
      Require(!IsMissingValue(label), "the label '", label,
              "' marks a missing value; remove the row, or rename the class");
      Require(spellings.size() <= kMaxClasses, "there are more than ", kMaxClasses,
              " different labels; check --label_column");
      const std::optional<double> number = NumberIn(label);
      Require(!number || *number == std::trunc(*number), "the label ", label,
              " is not a class; for scores, use --task=regression");
      found.tokenized |= !row.Find("input_ids").is_null();
    });
  }
  for (const auto& [lower, label] : spellings) found.labels.push_back(label);
  std::ranges::sort(found.labels);
  if (std::ranges::all_of(found.labels,
                          [](const std::string& label) { return NumberIn(label).has_value(); })) {
    std::ranges::stable_sort(found.labels, {}, NumberIn);
  }
  return found;
}

}  // namespace

RowFormat SentenceFormat(const Options& options, Split split) {
  const GlueTask* glue = FindGlueTask(options.task_name);
  RowFormat format{{options.text_column}, glue ? glue->implied_header : Names()};
  if (!options.text_pair_column.empty()) format.columns.push_back(options.text_pair_column);
  if (split != Split::kTest) format.columns.push_back(options.label_column);
  return format;
}

// A number stands for a class's id, unless numbers are the classes' names.
void Labels::Name(Names names) {
  names_ = std::move(names);
  const bool numbers = std::ranges::any_of(
      names_, [](const std::string& name) { return NumberIn(name).has_value(); });
  for (int id = 0; id < std::ssize(names_); ++id) {
    ids_[Lowercase(names_[id])] = id;
    if (!numbers) ids_[absl::StrCat(id)] = id;
  }
}

void Labels::Survey(const TaskContext& context, const Names& model_names) {
  const Options& options = context.options;
  const Found found = FindLabels(options);
  Require(!found.labels.empty(), options.train_file, " holds no examples");
  // Tokenized rows hold the model's own ids. Numbers in other files do if they cover all of them,
  // or if the configuration was written for this run.
  const size_t count = model_names.empty() && found.tokenized ? 2 : model_names.size();
  const bool are_ids =
      AllAmong(found.labels, Numbers(count)) &&
      (found.tokenized || !options.config_name.empty() || found.labels.size() == count);
  if (count > 1 && AllAmong(found.labels, model_names)) {
    Name(model_names);
  } else if (count > 1 && are_ids) {
    Name(model_names.empty() || model_names[0] == "LABEL_0" ? Numbers(count) : model_names);
  } else {
    Require(found.labels.size() > 1, options.train_file, " has only the label '", found.labels[0],
            "'; classification needs two or more");
    Name(found.labels);
  }
  Note(absl::StrCat(names_.size(), " classes: ", Shortened(absl::StrJoin(names_, ", "))));
  std::set<int> seen;
  for (const std::string& label : found.labels) seen.insert(ids_.at(Lowercase(label)));
  std::erase_if(ids_, [&](const auto& entry) { return !seen.contains(entry.second); });
}

Labels Labels::Classes(const TaskContext& context) {
  Labels labels;
  const Names model_names = WithContext("config.json", [&] { return ModelNames(context.config); });
  if (const GlueTask* glue = FindGlueTask(context.options.task_name)) {
    labels.Name(model_names.size() == glue->labels.size() && AllAmong(glue->labels, model_names)
                    ? model_names
                    : glue->labels);
    // In GLUE's files a number is a place in GLUE's own order.
    for (size_t i = 0; i < glue->labels.size(); ++i)
      labels.ids_[absl::StrCat(i)] = labels.ids_.at(glue->labels[i]);
  } else if (!context.options.train_file.empty()) {
    labels.Survey(context, model_names);
  } else {
    Require(model_names.size() != 1,
            "the model has one output, which is a score; use --task=regression");
    labels.Name(model_names.empty() ? Names{"LABEL_0", "LABEL_1"} : model_names);
  }
  return labels;
}

float Labels::Read(const Row& row, const std::string& column) const {
  const std::string label = LabelText(row, column);
  if (are_scores()) return ScoreIn(label);
  const auto found = ids_.find(Lowercase(label));
  if (found == ids_.end()) {
    Fail("the label '", Shortened(label),
         "' was not seen in training; the classes are: ", Shortened(absl::StrJoin(names_, ", ")));
  }
  return static_cast<float>(found->second);
}

Json Labels::Key() const { return Json::Object(ids_.begin(), ids_.end()); }

void Labels::Configure(Json& config) const {
  Json::Object by_id;
  Json::Object by_name;
  for (const std::string& name : are_scores() ? Names{"LABEL_0"} : names_) {
    by_name.emplace_back(name, by_id.size());
    by_id.emplace_back(absl::StrCat(by_id.size()), name);
  }
  config.Set("id2label", std::move(by_id));
  config.Set("label2id", std::move(by_name));
  config.Set("problem_type", are_scores() ? "regression" : "single_label_classification");
  config.Erase("num_labels");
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
  if (glue == nullptr || glue->metric.empty()) return;
  const auto positives = [positive = ids_.at("1")](metrics::Values values) {
    for (double& value : values) value = value == positive ? 1 : 0;
    return values;
  };
  out.Set("eval_" + glue->metric, (glue->metric == "f1" ? metrics::F1 : metrics::Pearson)(
                                      positives(predicted), positives(gold)));
}

}  // namespace lockstep::trainer
