#include "data/files/cells.h"

#include <algorithm>

#include "core/error.h"
#include "data/unicode.h"

namespace lockstep {
namespace {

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

}  // namespace

Cells SplitQuoted(std::string line, char delimiter, LineReader* more, QuoteEvidence& evidence,
                  bool spaced) {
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
      if (spaced && at > 0 && line[at] == ' ') ++at;
      const size_t end = std::min(line.size(), line.find(delimiter, at));
      cells.push_back(line.substr(at, end - at));
      evidence.bare |= cells.back().find('"') != std::string::npos;
      at = end;
    }
  }
  return cells;
}

bool IsBlank(const std::string& cell) { return StripWhitespace(cell).empty(); }

}  // namespace lockstep
