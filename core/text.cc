#include "core/text.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace lockstep {
namespace {

template <typename T>
std::string ToChars(T value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (c != b[j - 1])});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

// The length of the UTF-8 character that `text` begins with, which it puts in `c`. Zero if none.
size_t FirstCharacter(std::string_view text, uint32_t& c) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t length = std::countl_one(lead);
  c = lead & (0xff >> length);
  if (length == 0) return 1;
  if (length == 1 || length > std::min<size_t>(4, text.size())) return 0;
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    c = c << 6 | (next & 0x3f);
  }
  return length;
}

bool IsUnprintable(uint32_t c) {
  return c < 0x20 || (c >= 0x7f && c < 0xa0) || (c >= 0x2028 && c <= 0x202e) ||
         (c >= 0x2066 && c <= 0x2069);
}

}  // namespace

std::string ShortestDigits(double value) { return ToChars(value); }
std::string ShortestDigits(float value) { return ToChars(value); }

std::string Printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    uint32_t c = 0;
    const size_t length = FirstCharacter(text, c);
    if (length == 0) {
      absl::StrAppendFormat(&shown, "\\x%02x", static_cast<uint8_t>(text[0]));
    } else if (!IsUnprintable(c)) {
      shown += text.substr(0, length);
    } else if (c == '\n' || c == '\t') {
      shown += c == '\n' ? "\\n" : "\\t";
    } else {
      absl::StrAppendFormat(&shown, "\\u%04x", c);
    }
    text.remove_prefix(std::max<size_t>(1, length));
  }
  return shown;
}

std::string PrintableMessage(std::string_view message) {
  return absl::StrJoin(absl::StrSplit(message, "\n  "), "\n  ",
                       [](std::string* out, std::string_view line) { *out += Printable(line); });
}

std::string Shortened(std::string_view text) {
  size_t end = 60;
  if (text.size() <= end) return Printable(text);
  while (end > 0 && (text[end] & 0xc0) == 0x80) --end;  // Not inside a UTF-8 character.
  return Printable(text.substr(0, end)) + "...";
}

std::string DidYouMean(std::string_view word, const std::vector<std::string>& candidates,
                       std::string_view before, std::string_view after) {
  // A shortened name, such as "batch_size", is nearer to the name it came from than to any other.
  const auto distance = [&](const std::string& candidate) {
    const bool contained = word.size() > 3 && candidate.find(word) != std::string::npos;
    return std::min(EditDistance(word, candidate), contained ? 2 : SIZE_MAX);
  };
  const auto nearest = std::ranges::min_element(candidates, {}, distance);
  const size_t most = word.size() < 4 ? 1 : word.size() < 16 ? 2 : 3;
  if (nearest == candidates.end() || distance(*nearest) > most) return "";
  return absl::StrCat("; did you mean ", before, *nearest, after, "?");
}

}  // namespace lockstep
