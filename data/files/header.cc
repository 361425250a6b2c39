#include "data/files/header.h"

#include <algorithm>
#include <array>
#include <span>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/status.h"
#include "core/text.h"
#include "data/files/numbers.h"

namespace lockstep {
namespace {

using Lines = std::span<const std::string>;

// The header is among so many lines. Those above it are titles.
constexpr size_t kHeaderSearch = 20;

std::array<char, 5> Delimiters(char preferred) { return {preferred, ',', ';', '\t', '|'}; }

// Of one line alone. Where its quotes do not pair up, they are plain characters.
Cells CellsOf(const std::string& line, char delimiter) {
  QuoteEvidence unused;
  return CatchErrors([&] { return SplitQuoted(line, delimiter, nullptr, unused); })
      .value_or(Cells(absl::StrSplit(line, delimiter)));
}

bool Has(const Cells& cells, const std::string& column) {
  return std::ranges::any_of(cells, std::bind_front(SameName, column));
}

bool HasAll(const Cells& cells, const Cells& columns) {
  return std::ranges::all_of(columns, std::bind_front(Has, cells));
}

// The delimiter with which `line` has all the columns, and the most cells.
std::optional<TableLayout> AsHeader(const std::string& line, char preferred, const Cells& columns) {
  std::optional<TableLayout> best;
  for (const char delimiter : Delimiters(preferred)) {
    QuoteEvidence evidence;
    const absl::StatusOr<Cells> cells =
        CatchErrors([&] { return SplitQuoted(line, delimiter, nullptr, evidence); });
    if (cells.ok() && HasAll(*cells, columns) && (!best || cells->size() > best->header.size()))
      best = {delimiter, *cells, 0, evidence.quoted};
  }
  return best;
}

// A title lies in the first cell of its line.
bool IsTitle(const Cells& cells) { return std::all_of(cells.begin() + 1, cells.end(), IsBlank); }

// For a line with two known names. Only a full row of the same table above it makes it data. A
// data frame leaves its first name empty, and two cells set apart are a note, as in "Author,Kim".
bool FollowsFullRow(Lines above, const TableLayout& layout) {
  bool apart = false;
  for (auto line = above.rbegin(); line != above.rend(); ++line) {
    const Cells cells = CellsOf(*line, layout.delimiter);
    apart = apart || std::ranges::all_of(cells, IsBlank);
    if (cells.size() == layout.header.size() && !(apart && cells.size() == 2) &&
        std::none_of(cells.begin() + 1, cells.end(), IsBlank))
      return true;
  }
  return false;
}

// For a line with one known name, which any cell of data might hold. `line` has it.
bool CouldBeData(Lines above, const std::string& line, Lines below, const TableLayout& layout,
                 const std::string& column) {
  if (layout.header.size() == 1) return !std::ranges::all_of(above, IsBlank);
  for (const char delimiter : Delimiters(layout.delimiter)) {
    const auto is_title = [&](const std::string& other) {
      return other.starts_with("sep=") || IsTitle(CellsOf(other, delimiter));
    };
    if (CellsOf(line, delimiter).size() > 1 && !std::ranges::all_of(above, is_title)) return true;
  }
  // In a file with no header, a row begins with its number, or the word recurs down its column.
  const size_t place = std::ranges::find_if(layout.header, std::bind_front(SameName, column)) -
                       layout.header.begin();
  const auto recurs = [&](const std::string& other) {
    const Cells cells = CellsOf(other, layout.delimiter);
    return other != line && place < cells.size() && SameName(cells[place], column);
  };
  return ParseNumber(layout.header[0], '.') || std::ranges::count_if(below, recurs) > 1;
}

std::optional<TableLayout> FindHeader(const DataFile& file, Lines lines, char delimiter,
                                      const Cells& columns, bool may_be_plain) {
  std::optional<TableLayout> likeliest;
  for (size_t at = 0; at < lines.size(); ++at) {
    std::optional<TableLayout> layout = AsHeader(lines[at], delimiter, columns);
    if (!layout) continue;
    layout->header_line = static_cast<int64_t>(at) + 1;
    if (!file.strict()) return layout;
    const Cells& names = layout->header;
    layout->spaced = names.size() > 1 && std::all_of(names.begin() + 1, names.end(),
                                                     [](auto& name) { return name[0] == ' '; });
    const auto is_known = [&](const std::string& name) {
      return Has(columns, name) || Has(file.dialect().known_columns, name);
    };
    if (std::ranges::count_if(names, is_known) > 1) {
      if (!FollowsFullRow(lines.first(at), *layout)) return layout;
      continue;
    }
    const bool could_be_prose =
        may_be_plain &&
        (names.size() == 1 || (layout->delimiter != '\t' && (at > 0 || layout->spaced)));
    if (!likeliest && !could_be_prose &&
        !CouldBeData(lines.first(at), lines[at], lines.subspan(at + 1), *layout, columns[0]))
      likeliest = layout;
  }
  return likeliest;
}

// What the file's header seems to be: its first line of several cells, or else its first line.
std::string ApparentColumns(Lines lines, char preferred) {
  const auto shortened = [](std::string* out, const std::string& cell) { *out += Shortened(cell); };
  for (const std::string& line : lines) {
    for (const char delimiter : Delimiters(preferred)) {
      if (const Cells cells = CellsOf(line, delimiter); !IsTitle(cells))
        return absl::StrJoin(cells, ", ", shortened);
    }
  }
  return Shortened(*std::ranges::find_if_not(lines, IsBlank));
}

// How many of the first records have `width` cells. Quotes between tabs may be plain characters.
int64_t CountFitting(const DataFile& file, char delimiter, size_t width) {
  LineReader reader = file.Lines();
  int64_t fitting = 0;
  for (std::string line; reader.number() < int64_t{kHeaderSearch} && reader.Next(line);) {
    QuoteEvidence unused;
    LineReader* more = delimiter == '\t' ? nullptr : &reader;
    fitting += CatchErrors([&] { return SplitQuoted(line, delimiter, more, unused); })
                   .value_or(CellsOf(line, delimiter))
                   .size() == width;
  }
  return fitting;
}

TableLayout WithNames(const DataFile& file, char preferred, const Cells& names) {
  if (names.size() == 1) return {preferred, names};
  const auto fitting = [&](char delimiter) { return CountFitting(file, delimiter, names.size()); };
  const std::array<char, 5> delimiters = Delimiters(preferred);
  return {*std::ranges::max_element(delimiters, {}, fitting), names};
}

std::vector<std::string> FirstLines(const DataFile& file) {
  std::vector<std::string> lines;
  LineReader reader = file.Lines();
  for (std::string line; lines.size() < kHeaderSearch && reader.Next(line);) lines.push_back(line);
  return lines;
}

}  // namespace

bool LooksLikeTable(const DataFile& file, const std::string& column) {
  std::vector<std::string> lines = FirstLines(file);
  std::erase_if(lines, IsBlank);
  if (lines.empty()) return false;
  if (SameName(lines[0], column) || !IsTitle(CellsOf(lines[0], '\t'))) return true;
  return std::ranges::any_of(Delimiters(','), [&](char delimiter) {
    const auto width = [&](const std::string& line) { return CellsOf(line, delimiter).size(); };
    const auto header = std::ranges::find_if(lines, [&](auto& line) { return width(line) > 1; });
    return header != lines.end() && CountFitting(file, delimiter, width(*header)) >
                                        std::max<int64_t>(1, std::ssize(lines) / 2);
  });
}

std::optional<TableLayout> FindLayout(const DataFile& file, char delimiter,
                                      const RowFormat& format) {
  std::string wanted = absl::StrCat(format.columns.size() > 1 ? "the columns '" : "the column '",
                                    absl::StrJoin(format.columns, "' and '"), "'");
  for (const Cells& columns : format.alternatives)
    absl::StrAppend(&wanted, ", or '", absl::StrJoin(columns, "' and '"), "'");
  if (const Cells& names = file.dialect().column_names; !names.empty()) {
    Require(HasAll(names, format.columns) ||
                std::ranges::any_of(format.alternatives, std::bind_front(HasAll, names)),
            "--column_names must have ", wanted, ", and has: ", absl::StrJoin(names, ", "));
    return WithNames(file, delimiter, names);
  }
  // A spreadsheet saves a table as "Unicode text", with the extension of plain text.
  const bool may_be_plain =
      IsTextFile(file.path()) && format.columns.size() == 1 &&
      !(file.strict() && Has(file.dialect().known_columns, format.columns[0]));
  if (may_be_plain && !file.strict()) return std::nullopt;
  const std::vector<std::string> lines = FirstLines(file);
  std::optional<TableLayout> layout =
      FindHeader(file, lines, delimiter, format.columns, may_be_plain);
  for (const Cells& columns : format.alternatives) {
    if (!layout) layout = FindHeader(file, lines, delimiter, columns, may_be_plain);
  }
  if (layout || may_be_plain) return layout;
  if (!format.implied_header.empty()) return TableLayout{delimiter, format.implied_header};
  Require(!std::ranges::all_of(lines, IsBlank), file.path(), " is empty, or begins with ",
          kHeaderSearch, " blank lines");
  Fail(Location(file.path(), 1), ": no header has ", wanted,
       "; the file's columns are: ", ApparentColumns(lines, delimiter),
       ". Choose among them with --text_column and its like, remove any lines above the header, or "
       "if there is no header, give --column_names");
}

}  // namespace lockstep
