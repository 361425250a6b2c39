#include "data/files/table.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "core/status.h"
#include "data/unicode.h"

namespace lockstep {
namespace {

// Files that were joined end to end repeat the header. In one column it could be data.
bool RepeatsHeader(const DataFile& file, const Cells& cells, const Cells& header) {
  const auto same = [&](const std::string& cell, const std::string& name) {
    return file.strict() ? absl::EqualsIgnoreCase(StripWhitespace(cell), StripWhitespace(name))
                         : cell == name;
  };
  return header.size() > 1 && std::ranges::equal(cells, header, same);
}

Json::Object Named(Cells cells, const TableLayout& layout) {
  const size_t found = cells.size();
  const size_t width = layout.header.size();
  while (cells.size() > width && cells.back().empty()) cells.pop_back();
  while (cells.size() < width && IsBlank(layout.header[cells.size()])) cells.emplace_back();
  Require(cells.size() == width, "the row has ", found, found == 1 ? " cell and " : " cells and ",
          layout.header_line > 0 ? "the header has " : "should have ", width,
          layout.header_line > 0 ? "" : ", one for each column's name",
          found > width ? "; put quotes around a cell that holds the delimiter" : "");
  Json::Object fields;
  for (size_t i = 0; i < width; ++i) fields.emplace_back(layout.header[i], std::move(cells[i]));
  return fields;
}

// Returns how many rows hold something.
int64_t ReadRecords(const DataFile& file, const TableLayout& layout, bool quoting,
                    QuoteEvidence& evidence, const RowSink& sink) {
  LineReader reader = file.Lines();
  int64_t records = 0;
  for (std::string line; reader.Next(line);) {
    const int64_t number = reader.number();
    if (number < layout.header_line) sink.skipped(number, "skipped above the header");
    if (number <= layout.header_line) continue;
    WithContext(Location(file.path(), number), [&] {
      // This is how a data frame of one column writes an empty cell, even between tabs.
      if (file.strict() && line == "\"\"") return sink.row(Row::Blank(layout.header, number));
      Cells cells = quoting ? SplitQuoted(line, layout.delimiter, &reader, evidence, layout.spaced)
                            : absl::StrSplit(line, layout.delimiter);
      if (std::ranges::all_of(cells, IsBlank)) {
        const bool is_row = cells.size() > 1 || layout.header.size() == 1;
        return is_row ? sink.blank_row(number) : sink.skipped(number, kSkippedAsBlank);
      }
      if (RepeatsHeader(file, cells, layout.header))
        return sink.skipped(number, "skipped for repeating the columns' names");
      const Row row(Named(std::move(cells), layout), number);
      ++records;
      sink.row(row);
    });
  }
  return records;
}

// In GLUE's files a quote is a plain character, and a spreadsheet's have CSV's quoting. The reading
// that fits the whole file wins.
bool TabsUseQuoting(const DataFile& file, const TableLayout& layout) {
  if (layout.header_quoted) return true;
  const RowSink nowhere{[](const Row&) {}, [](int64_t) {}, [](int64_t, std::string_view) {}};
  QuoteEvidence evidence;
  const auto count = [&](bool quoting) {
    return CatchErrors([&] { return ReadRecords(file, layout, quoting, evidence, nowhere); });
  };
  const absl::StatusOr<int64_t> quoted = count(true);
  if (quoted.ok() && !evidence.quoted) return false;
  const absl::StatusOr<int64_t> plain = count(false);
  if (!plain.ok()) return quoted.ok() || (evidence.quoted && !evidence.bare && !evidence.needless);
  return quoted.ok() && (*quoted == *plain || layout.header.size() == 1) && !evidence.bare &&
         !evidence.needless;
}

}  // namespace

void ReadTable(const DataFile& file, const TableLayout& layout, const RowSink& sink) {
  QuoteEvidence unused;
  ReadRecords(file, layout, layout.delimiter != '\t' || TabsUseQuoting(file, layout), unused, sink);
}

}  // namespace lockstep
