#include "trainer/tasks/labels/label_column.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "core/text.h"
#include "data/unicode.h"
#include "trainer/tasks/glue.h"

namespace lockstep::trainer {
namespace {

bool IsAmong(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

// What data frames, databases and spreadsheets write where a value is missing. In lower case, "na"
// and "none" are words that people give to classes.
bool IsMissingValue(const std::string& label) {
  const std::string lower = Lowercase(label);
  return IsAmong(label, {"NA", "None", "NaT", "\\N"}) ||
         IsAmong(lower, {"nan", "-nan", "n/a", "#n/a", "#na", "<na>", "null", "(null)", "inf",
                         "-inf", "infinity", "-infinity"}) ||
         (lower.starts_with('#') && (lower.ends_with('!') || lower.ends_with('?')));
}

// A tokenized row may have Transformers' plural.
const Json& LabelField(const Row& row, const DataFlags& flags) {
  const Json& field = row.Find(flags.label_column);
  if (!field.is_null()) return field;
  if (row.Find("labels").is_number()) return row.Find("labels");
  const auto is_label = [&](const auto& named) {
    return SameName(named.first, flags.label_column);
  };
  // Get lists the row's columns, in case the flag names the wrong one.
  return flags.skip_unlabelled_rows || std::ranges::any_of(row.fields(), is_label)
             ? field
             : row.Get(flags.label_column);
}

std::string Spelling(const Json& field, Reading reading) {
  if (field.is_null()) return "";
  std::string text(StripWhitespace(field.Is<std::string>() ? field.AsString() : field.ToString()));
  if (reading >= Reading::kStrict) return text;
  text = NormalizeUnicode(text, "NFKC");
  if (text.ends_with(".0") && NumberOfLabel(text, reading)) text.resize(text.size() - 2);
  return text;
}

}  // namespace

bool IsSignOfNothing(const std::string& label) {
  return IsAmong(Lowercase(label), {"-", "--", "–", "—", "?", ".", "na", "none"});
}

std::string ListedLabel(const Json& item) {
  Require(item.is_number() || item.Is<std::string>(), "a list of labels holds ",
          Shortened(item.ToString()), ", which is no label");
  std::string label = Spelling(item, Reading::kLatest);
  Require(!label.empty(), "a list of labels holds an empty one");
  return label;
}

std::vector<std::string> TagNames(const DataFlags& flags) {
  std::vector<std::string> names;
  for (const std::string_view name : absl::StrSplit(flags.tag_names, ',', absl::SkipWhitespace()))
    names.emplace_back(StripWhitespace(name));
  return names;
}

RowFormat SentenceFormat(const DataFlags& flags, Split split) {
  RowFormat format{{flags.text_column}};
  if (const GlueTask* glue = FindGlueTask(flags.task_name))
    format.implied_header = glue->implied_header;
  if (!flags.text_pair_column.empty()) format.columns.push_back(flags.text_pair_column);
  if (split == Split::kTest) return format;
  Require(flags.reading < Reading::kStrict ||
              std::ranges::none_of(format.columns, std::bind_front(SameName, flags.label_column)),
          "the column '", flags.label_column,
          "' is both a text and the label, so the model would be shown its answer; name another "
          "with --text_column, --text_pair_column or --label_column");
  format.columns.push_back(flags.label_column);
  return format;
}

void ForEachLabel(const DataFlags& flags, DataFile& file, const ClassNames* classes,
                  const std::function<void(const Row&, const WrittenLabel&)>& visit,
                  bool signs_are_classes) {
  const auto is_recorded = [&](const std::string& label) {
    return std::ranges::any_of(file.class_names(), [&](const auto& column) {
      return SameName(column.first, flags.label_column) &&
             std::ranges::count(column.second, label) != 0;
    });
  };
  const auto is_marker = [&](const std::string& label) {
    if (!file.strict()) return false;
    const bool missing = IsMissingValue(label) || (!signs_are_classes && IsSignOfNothing(label));
    if (classes == nullptr) return missing && !is_recorded(label);
    return (missing || NumberOfLabel(label, flags.reading) == -100) && !is_recorded(label) &&
           !classes->Find(label);
  };
  file.ReadRows(SentenceFormat(flags, Split::kTraining), [&](const Row& row) {
    const Json& field = LabelField(row, flags);
    Require(!field.Is<Json::Array>() && !field.Is<Json::Object>(), "'", flags.label_column,
            "' must be one class or score",
            field.Is<Json::Object>() ? "; if pandas wrote the file, give it orient='records'" : "");
    const std::string label = Spelling(field, flags.reading);
    if (!label.empty() && !is_marker(label)) return visit(row, {label, field.is_number()});
    if (flags.skip_unlabelled_rows) {
      return file.Report(row.line(), label.empty() ? "skipped for having no label"
                                                   : "skipped for the label '" + Shortened(label) +
                                                         "', which marks a missing value");
    }
    constexpr std::string_view kAdvice = "; fill it in, or give --skip_unlabelled_rows";
    Require(!label.empty(), "the label is empty", kAdvice);
    Fail("the label '", Shortened(label), "' marks a missing value", kAdvice,
         classes
             ? ". If it is a class, rename it in the file, say to 'class " + Shortened(label) + "'"
             : "");
  });
}

}  // namespace lockstep::trainer
