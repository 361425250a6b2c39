#include "data/files/write_table.h"

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "data/files/numbers.h"
#include "data/unicode.h"

namespace lockstep {
namespace {

bool CouldBeFormula(const std::string& text) {
  if (text.starts_with('\t') || text.starts_with('\r')) return true;
  std::string_view rest = StripWhitespace(text);
  constexpr std::u32string_view kStarts = U"=+-@＝＋－＠";
  return !rest.empty() && kStarts.find(TakeCharacter(rest)) != std::u32string_view::npos &&
         !ParseNumber(text, '.') && !ParseNumber(text, ',');
}

void AppendCell(std::string* line, const Json& value) {
  if (value.is_null()) return;
  std::string text = value.Is<std::string>() ? value.AsString() : value.ToString();
  if (CouldBeFormula(text)) text.insert(0, "'");
  // Whichever delimiter a spreadsheet assumes, no formula may begin inside the cell.
  if (text.find_first_of(",;\t\"\r\n") == std::string::npos) {
    *line += text;
  } else {
    absl::StrAppend(line, "\"", absl::StrReplaceAll(text, {{"\"", "\"\""}}), "\"");
  }
}

}  // namespace

std::string TableLine(const Json::Array& cells, char delimiter) {
  return absl::StrJoin(cells, std::string(1, delimiter), AppendCell) + "\n";
}

}  // namespace lockstep
