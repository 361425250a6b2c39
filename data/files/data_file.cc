#include "data/files/data_file.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "data/files/conll.h"
#include "data/files/header.h"
#include "data/files/json_rows.h"
#include "data/files/parquet_rows.h"
#include "data/files/table.h"
#include "data/unicode.h"

namespace lockstep {
namespace {

constexpr size_t kLinesShown = 8;

// The first release took a file with a zero in one of its first two bytes for UTF-16, and its
// checkpoints resume without --encoding.
std::string EncodingOfFirstReading(const std::string& path) {
  const File file(path);
  char start[2] = {};
  if (file.size() >= 2) file.ReadAt(0, start, 2);
  if ((start[0] == 0) == (start[1] == 0)) return "";
  return start[0] == 0 ? "UTF-16BE" : "UTF-16LE";
}

void ReadPlainLines(DataFile& file, const std::string& column, const RowSink& sink) {
  if (LooksLikeTable(file, column)) {
    file.Report(
        1, absl::StrCat(
               "each line is taken whole as a row, since no header was found with the column '",
               column, "'; give --text_column or --column_names if a table begins here"));
  }
  LineReader reader = file.Lines();
  for (std::string line; reader.Next(line);) {
    if (StripWhitespace(line).empty()) {
      sink.blank_row(reader.number());
    } else {
      WithContext(Location(file.path(), reader.number()),
                  [&] { sink.row(Row(Json::Object{{column, line}}, reader.number())); });
    }
  }
}

// True if a cell of the second line is a list, which no word's tag is.
bool HoldsLists(const DataFile& file) {
  LineReader reader = file.Lines();
  std::string line;
  return reader.Next(line) && reader.Next(line) &&
         (absl::StrContains(line, "\t[") || absl::StrContains(line, "\t\"["));
}

}  // namespace

DataFile::DataFile(std::string path, Dialect dialect, Filter filter)
    : path_(std::move(path)), dialect_(std::move(dialect)), filter_(std::move(filter)) {
  if (!strict() && dialect_.encoding.empty()) dialect_.encoding = EncodingOfFirstReading(path_);
}

void DataFile::ReadRows(const RowFormat& format, const RowVisitor& visit) {
  const auto pass_on = [&](const Row& row) {
    if (filter_) return filter_(*this, row, visit);
    row.blank() ? Report(row.line(), kSkippedAsBlank) : visit(row);
  };
  // Blank rows hold their places only if another row follows: editors leave some at the end.
  std::vector<int64_t> blank_lines;
  const auto take_row = [&](const Row& row) {
    for (const int64_t line : std::exchange(blank_lines, {})) {
      std::vector<std::string> columns;
      for (const auto& [name, value] : row.fields()) columns.push_back(name);
      pass_on(Row::Blank(columns, line));
    }
    pass_on(row);
  };
  const RowSink sink{take_row, [&](int64_t line) { blank_lines.push_back(line); },
                     [&](int64_t line, std::string_view what) { Report(line, what); }};
  const auto is = [&](std::string_view extension) { return HasFormat(path_, {extension}); };
  // Without tags to read, a text file's lines are whole texts.
  const bool may_be_conll = format.lists_words && format.columns.size() > 1 &&
                            (IsTextFile(path_) || (is(".tsv") && !HoldsLists(*this)));
  if (may_be_conll || (format.lists_words && IsConllFile(path_)))
    return ReadConll(*this, format, sink);
  if (IsParquetFile(path_)) return ReadParquet(path_, sink, class_names_);
  Require(!IsConllFile(path_), path_,
          " has words and their tags; give --task=token_classification");
  Require(
      IsJsonFile(path_) || IsTextFile(path_) || is(".csv") || is(".tsv"), path_,
      ": the name must end in .txt, .md, .jsonl, .json, .csv, .tsv, .parquet or .conll, to give "
      "the format; .gz or .zst may follow");
  if (IsJsonFile(path_)) {
    is(".json") ? ReadJsonRows(*this, format, sink) : ReadJsonLines(*this, sink);
  } else if (const std::optional<TableLayout> layout =
                 FindLayout(*this, is(".csv") ? ',' : '\t', format)) {
    delimiter_ = layout->delimiter;
    ReadTable(*this, *layout, sink);
  } else {
    ReadPlainLines(*this, format.columns.at(0), sink);
  }
  for (const int64_t line : blank_lines) Report(line, kSkippedAsBlank);
}

void DataFile::Report(int64_t line, std::string_view what, bool with_count) {
  const auto found = std::ranges::find(reported_, what, &Reported::what);
  Reported& kind = found == reported_.end()
                       ? reported_.emplace_back(Reported{std::string(what), with_count})
                       : *found;
  if (kind.first_lines.size() < kLinesShown) kind.first_lines.push_back(line);
  ++kind.count;
  ++reported_lines_;
}

void DataFile::Remark(std::string_view what) {
  constexpr size_t kMost = 20;  // Each row may have columns of its own to remark on.
  if (remarks_.size() < kMost && std::ranges::count(remarks_, what) == 0)
    remarks_.emplace_back(what);
}

std::vector<std::string> DataFile::Reports() const {
  std::vector<std::string> reports = remarks_;
  for (Reported kind : reported_) {
    std::ranges::sort(kind.first_lines);
    const int64_t more = kind.count - std::ssize(kind.first_lines);
    reports.push_back(absl::StrCat(
        kind.what, kind.count > 1 ? ": lines " : ": line ", absl::StrJoin(kind.first_lines, ", "),
        more > 0 ? absl::StrCat(" and ", more, " more") : "",
        more > 0 || kind.with_count ? absl::StrCat(" (", kind.count, " in all)") : ""));
  }
  return reports;
}

}  // namespace lockstep
