#include "data/files/list_cell.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "core/status.h"
#include "data/unicode.h"

namespace lockstep {
namespace {

// Appends what Python means by the escape at the front of `text`, which follows a backslash.
void TakeEscape(std::string_view& text, std::string& out) {
  const char letter = text[0];
  text.remove_prefix(1);
  const size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
  if (uint32_t code = 0; digits > 0 && absl::SimpleHexAtoi(text.substr(0, digits), &code)) {
    text.remove_prefix(std::min(digits, text.size()));
    return AppendCharacter(code <= 0x10ffff ? code : kReplacementCharacter, out);
  }
  const size_t control = std::string_view("nrt").find(letter);
  out += control == std::string_view::npos ? letter : "\n\r\t"[control];
}

// Removes a string or a number from the front of `text`. Null if neither is there.
Json TakeItem(std::string_view& text) {
  // NumPy 2 prints np.str_('a') and np.int64(1).
  if (const size_t open = text.find_first_of("(, ");
      text.starts_with("np.") && open < text.size() - 1 && text[open] == '(') {
    text.remove_prefix(open + 1);
    const Json item = text.starts_with("np.") ? Json() : TakeItem(text);
    return absl::ConsumePrefix(&text, ")") ? item : Json();
  }
  const char quote = text[0];
  if (quote != '\'' && quote != '"') {
    const std::string_view word = text.substr(0, text.find_first_of(",) \n"));
    text.remove_prefix(word.size());
    if (int64_t whole = 0; absl::SimpleAtoi(word, &whole)) return whole;
    double number = 0;
    return absl::SimpleAtod(word, &number) ? Json(number) : Json();
  }
  std::string item;
  for (text.remove_prefix(1); !text.empty();) {
    const char c = text[0];
    text.remove_prefix(1);
    if (c == quote) return RepairUtf8(item);
    if (c == '\\' && !text.empty()) {
      TakeEscape(text, item);
    } else {
      item += c;
    }
  }
  return {};
}

}  // namespace

std::optional<Json::Array> ListIn(const Json& field) {
  if (field.Is<Json::Array>()) return field.AsArray();
  if (!field.Is<std::string>()) return std::nullopt;
  std::string_view text = StripWhitespace(field.AsString());
  if (text == "()" || text == "set()") return Json::Array();
  const auto is_within = [&](char open, char close) {
    return text.starts_with(open) && text.ends_with(close);
  };
  // A class may well be called (1).
  const bool has_items = text.find_first_of(",'") != std::string_view::npos;
  if (!is_within('[', ']') && !(has_items && (is_within('(', ')') || is_within('{', '}'))))
    return std::nullopt;
  if (const auto json = CatchErrors([&] { return Json::Parse(text).AsArray(); }); json.ok())
    return *json;
  text = text.substr(1, text.size() - 2);
  Json::Array items;
  for (text = StripWhitespace(text); !text.empty();
       text = StripWhitespace(absl::StripPrefix(StripWhitespace(text), ","))) {
    if (items.emplace_back(TakeItem(text)).is_null()) return std::nullopt;
  }
  return items;
}

}  // namespace lockstep
