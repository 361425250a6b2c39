#include "core/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>
#include <utility>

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

}  // namespace

std::string ShortestDigits(double value) { return ToChars(value); }
std::string ShortestDigits(float value) { return ToChars(value); }

std::string Shortened(std::string_view text) {
  size_t end = 60;
  if (text.size() <= end) return std::string(text);
  while (end > 0 && (text[end] & 0xc0) == 0x80) --end;  // Not inside a UTF-8 character.
  return std::string(text.substr(0, end)) + "...";
}

std::string NearestWord(std::string_view word, const std::vector<std::string>& candidates) {
  // A shortened name, such as "batch_size", is nearer to the name it came from than to any other.
  return *std::ranges::min_element(candidates, {}, [&](const std::string& candidate) {
    const size_t distance = EditDistance(word, candidate);
    const bool contained = word.size() > 3 && candidate.find(word) != std::string::npos;
    return contained ? std::min<size_t>(distance, 2) : distance;
  });
}

}  // namespace lockstep
