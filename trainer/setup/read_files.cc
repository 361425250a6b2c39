#include "trainer/setup/read_files.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "data/unicode.h"
#include "io/progress.h"
#include "trainer/tasks/labels/totals.h"

namespace lockstep::trainer {
namespace {

constexpr int64_t kReportsShown = 20;

// Special tokens make an example even of this.
bool LacksText(const Row& row, const DataFlags& flags) {
  return std::ranges::any_of(row.fields(), [&](const std::pair<std::string, Json>& field) {
    return field.second.Is<std::string>() && StripWhitespace(field.second.AsString()).empty() &&
           SameName(field.first, flags.text_column);
  });
}

}  // namespace

Dialect DialectOf(const Options& options) {
  const DataFlags& flags = options.data;
  Dialect dialect{.encoding = flags.encoding,
                  .known_columns = {flags.label_column, flags.target_column},
                  .reading = flags.reading};
  // Plain lines have no columns, so one that the user names must be in a header.
  std::erase(dialect.known_columns, flags.text_column);
  if (options.Given("text_column")) dialect.known_columns.push_back(flags.text_column);
  if (flags.column_names.empty()) return dialect;
  for (const std::string_view name : absl::StrSplit(flags.column_names, ','))
    dialect.column_names.emplace_back(StripWhitespace(name));
  return dialect;
}

Json ReadFiles(const Task& task, const TaskContext& context, const std::vector<std::string>& paths,
               Split split, const ExampleSink& add, const RowListener& listener) {
  int64_t examples = 0;
  int64_t truncated = 0;
  Json::Array reports;
  for (size_t index = 0; index < paths.size(); ++index) {
    const auto account = [&](DataFile& file, const Row& row, const RowVisitor& visit) {
      const int64_t examples_before = examples;
      const int64_t reported_before = file.reported_lines();
      try {
        if (!row.blank()) visit(row);
      } catch (const EmptyText&) {
        if (split != Split::kTest) throw;
      }
      if (examples == examples_before && file.reported_lines() == reported_before) {
        file.Report(row.line(), split == Split::kTest ? "no text, and so no answer"
                                : row.blank()         ? kSkippedAsBlank
                                                      : "skipped for having too little text");
      }
      if (split == Split::kTest && examples > examples_before && file.delimiter() != 0 &&
          SaysTotal(row))
        file.Report(row.line(), "answered, though it may be a row of totals");
      if (examples > examples_before && LacksText(row, context.flags))
        file.Report(row.line(), "used, though the text is empty");
      if (listener) listener(file, row, examples > examples_before);
    };
    DataFile file(paths[index], context.dialect, account);
    truncated += task.Read(file, split, [&](const Example& example) {
      ++examples;
      add(example);
    });
    if (context.used_template) {
      for (const std::string& note : context.used_template->notes()) file.Remark(note);
    }
    // By index, since the cache serves the same contents under any name.
    for (const std::string& report : file.Reports())
      reports.emplace_back(Json::Array{index, report});
  }
  return Json::Object{{"truncated", truncated}, {"reports", std::move(reports)}};
}

std::string ReportsIn(const Json& notes) {
  const Json::Array& reports = notes["reports"].AsArray();
  std::string text;
  for (int64_t i = 0; i < std::min(std::ssize(reports), kReportsShown); ++i)
    absl::StrAppend(&text, "\n  ", reports[i].AsArray()[1].AsString());
  return text;
}

void ReportReading(const std::string& name, const std::vector<std::string>& paths,
                   const Dataset& dataset) {
  const Json::Array& reports = dataset.notes()["reports"].AsArray();
  for (int64_t i = 0; i < std::min(std::ssize(reports), kReportsShown); ++i) {
    const Json::Array& report = reports[i].AsArray();
    Note(absl::StrCat(paths.at(report[0].AsInt()), ": ", report[1].AsString()));
  }
  if (std::ssize(reports) > kReportsShown)
    Note(absl::StrCat(name, ": ", reports.size() - kReportsShown, " more notes like these"));
  if (const int64_t truncated = dataset.notes()["truncated"].AsInt()) {
    Note(absl::StrCat(name, ": ", truncated, " of ", dataset.size(),
                      " rows were too long, and were truncated"));
  }
}

}  // namespace lockstep::trainer
