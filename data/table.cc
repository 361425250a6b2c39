#include "data/table.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/status.h"
#include "core/text.h"
#include "data/line_reader.h"
#include "data/unicode.h"

namespace lockstep {
namespace {

using Cells = std::vector<std::string>;

// How many lines of title may stand above the header.
constexpr int kHeaderSearch = 20;

struct Layout {
  char delimiter;
  Cells header;
  int64_t header_line = 0;
  bool header_quoted = false;
};

// What a file's quotes suggest about the program that wrote it.
struct QuoteEvidence {
  bool quoted = false;    // A cell is in quotes.
  bool needless = false;  // One is, though nothing in it calls for them.
  bool bare = false;      // A cell that is not in quotes holds one.
};

// Reads a quoted cell from after its opening quote at `at`. Takes more lines while it is open.
std::string ReadQuoted(std::string& line, size_t& at, LineReader* more) {
  std::string cell;
  while (true) {
    const size_t quote = line.find('"', at);
    cell.append(line, at, quote - at);
    if (quote == std::string::npos) {
      Require(more && cell.size() < LineReader::kMaxLineBytes && more->Next(line),
              "a quote opens a cell and is never closed");
      cell += '\n';
      at = 0;
    } else if (at = quote + 1; at < line.size() && line[at] == '"') {
      cell += line[at++];
    } else {
      return cell;
    }
  }
}

Cells SplitQuoted(std::string line, char delimiter, LineReader* more, QuoteEvidence& evidence) {
  Cells cells;
  for (size_t at = 0; at <= line.size(); ++at) {
    const size_t start = delimiter == '\t' ? at : line.find_first_not_of(' ', at);
    if (start < line.size() && line[start] == '"') {
      at = start + 1;
      cells.push_back(ReadQuoted(line, at, more));
      if (delimiter != '\t') at = std::min(line.size(), line.find_first_not_of(' ', at));
      Require(at == line.size() || line[at] == delimiter,
              "text follows a cell's closing quote; write a quote inside a cell as \"\"");
      evidence.quoted = true;
      evidence.needless |= cells.back().find_first_of("\",\t\n") == std::string::npos;
    } else {
      const size_t end = std::min(line.size(), line.find(delimiter, at));
      cells.push_back(line.substr(at, end - at));
      evidence.bare |= cells.back().find('"') != std::string::npos;
      at = end;
    }
  }
  return cells;
}

bool IsBlank(const std::string& cell) { return StripWhitespace(cell).empty(); }

// The delimiter with which `line` has all the columns, and the most cells.
std::optional<Layout> AsHeader(const std::string& line, char preferred, const Cells& columns) {
  std::optional<Layout> best;
  for (const char delimiter : {preferred, ',', ';', '\t', '|'}) {
    QuoteEvidence evidence;
    const absl::StatusOr<Cells> cells =
        CatchErrors([&] { return SplitQuoted(line, delimiter, nullptr, evidence); });
    const auto has = [&](const std::string& column) {
      return std::ranges::any_of(*cells, std::bind_front(SameName, column));
    };
    if (cells.ok() && std::ranges::all_of(columns, has) &&
        (!best || cells->size() > best->header.size())) {
      best = {delimiter, *cells, 0, evidence.quoted};
    }
  }
  return best;
}

Layout FindHeader(const std::string& path, char delimiter, const RowFormat& format) {
  LineReader reader(path);
  std::string first;
  for (std::string line; reader.number() < kHeaderSearch && reader.Next(line);) {
    if (std::optional<Layout> layout = AsHeader(line, delimiter, format.columns)) {
      layout->header_line = reader.number();
      return *layout;
    }
    if (first.empty()) first = line;
  }
  Require(!format.implied_header.empty(), Location(path, 1), ": no header has the columns '",
          absl::StrJoin(format.columns, "' and '"), "'; the file starts with '", Shortened(first),
          "'");
  return {delimiter, format.implied_header};
}

// Calls `visit` on each record, and returns how many there are.
int64_t ReadRecords(const std::string& path, const Layout& layout, bool quoting,
                    QuoteEvidence& evidence, const std::function<void(Cells&)>& visit) {
  LineReader reader(path);
  int64_t records = 0;
  const size_t width = layout.header.size();
  for (std::string line; reader.Next(line);) {
    if (reader.number() <= layout.header_line) continue;
    WithContext(Location(path, reader.number()), [&] {
      Cells cells = quoting ? SplitQuoted(line, layout.delimiter, &reader, evidence)
                            : absl::StrSplit(line, layout.delimiter);
      // Files that were joined end to end repeat the header.
      if (std::ranges::all_of(cells, IsBlank) || (width > 1 && cells == layout.header)) return;
      const size_t found = cells.size();
      while (cells.size() > width && cells.back().empty()) cells.pop_back();
      while (cells.size() < width && IsBlank(layout.header[cells.size()])) cells.emplace_back();
      Require(cells.size() == width, "the row has ", found, " cells and the header has ", width,
              found > width ? "; put quotes around a cell that holds the delimiter" : "");
      ++records;
      visit(cells);
    });
  }
  return records;
}

// In GLUE's files a quote is a plain character, and a spreadsheet's have CSV's quoting. The reading
// that fits the whole file wins.
bool TabsUseQuoting(const std::string& path, const Layout& layout) {
  if (layout.header_quoted) return true;
  QuoteEvidence evidence;
  const auto count = [&](bool quoting) {
    return CatchErrors([&] { return ReadRecords(path, layout, quoting, evidence, [](Cells&) {}); });
  };
  const absl::StatusOr<int64_t> quoted = count(true);
  if (quoted.ok() && !evidence.quoted) return false;
  const absl::StatusOr<int64_t> plain = count(false);
  if (!plain.ok()) return quoted.ok() || (evidence.quoted && !evidence.bare && !evidence.needless);
  return quoted.ok() && (*quoted == *plain || layout.header.size() == 1) && !evidence.bare &&
         !evidence.needless;
}

}  // namespace

void ReadTable(const std::string& path, char delimiter, const RowFormat& format,
               const RowVisitor& visit) {
  const Layout layout = FindHeader(path, delimiter, format);
  QuoteEvidence unused;
  ReadRecords(path, layout, layout.delimiter != '\t' || TabsUseQuoting(path, layout), unused,
              [&](Cells& cells) {
                Json::Object fields;
                for (size_t i = 0; i < cells.size(); ++i)
                  fields.emplace_back(layout.header[i], std::move(cells[i]));
                visit(Row(std::move(fields)));
              });
}

}  // namespace lockstep
