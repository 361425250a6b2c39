#include "data/files/numbers.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "data/unicode.h"

namespace lockstep {
namespace {

// Unicode's own folding would also turn a square or a fraction into plain digits.
std::string WithPlainSigns(std::string_view text) {
  std::string plain;
  ForEachCharacter(text, [&](char32_t c, std::string_view) {
    if (c >= U'！' && c <= U'～') c -= U'！' - '!';
    if (c == U'−') c = '-';
    if (c == U'’') c = '\'';
    AppendCharacter(IsWhitespace(c) ? ' ' : c, plain);
  });
  return plain;
}

bool AreDigits(std::string_view text) { return std::ranges::all_of(text, absl::ascii_isdigit); }

// Removes the separators from `digits`. False if they do not stand between thousands.
bool Ungroup(std::string& digits, char separator) {
  const std::vector<std::string> groups = absl::StrSplit(digits, separator);
  std::erase(digits, separator);
  return !groups[0].empty() && groups[0].size() <= 3 && groups[0][0] != '0' &&
         std::all_of(groups.begin() + 1, groups.end(),
                     [](auto& group) { return group.size() == 3; });
}

}  // namespace

std::optional<WrittenNumber> ParseNumber(std::string_view text, char mark) {
  if (text.empty() || absl::ascii_isalpha(text[0])) return std::nullopt;  // As most labels are.
  const std::string plain = WithPlainSigns(StripWhitespace(text));
  std::string_view rest = plain;
  const bool negative = absl::ConsumePrefix(&rest, "-");
  if (!negative) absl::ConsumePrefix(&rest, "+");
  int32_t power = 0;
  if (const size_t e = rest.find_first_of("eE"); e != std::string_view::npos) {
    if (rest.substr(e).find(' ') != std::string_view::npos ||
        !absl::SimpleAtoi(rest.substr(e + 1), &power))
      return std::nullopt;
    rest = rest.substr(0, e);
  }
  auto [digits, fraction] =
      std::pair<std::string, std::string>(absl::StrSplit(rest, absl::MaxSplits(mark, 1)));
  WrittenNumber number{};
  if (const size_t at = digits.find_first_of(".,' "); at != std::string::npos) {
    number.separator = digits[at];
    if (!Ungroup(digits, number.separator)) return std::nullopt;
  }
  digits += fraction;
  if (digits.empty() || !AreDigits(digits)) return std::nullopt;
  int64_t exponent = power - std::ssize(fraction);
  digits.erase(0, digits.find_first_not_of('0'));
  for (; digits.ends_with('0'); ++exponent) digits.pop_back();
  number.exact = digits.empty() ? "0" : absl::StrCat(negative ? "-" : "", digits, "e", exponent);
  number.whole = digits.empty() || exponent >= 0;
  if (!absl::SimpleAtod(number.exact, &number.value) || !std::isfinite(number.value))
    return std::nullopt;
  return number;
}

}  // namespace lockstep
