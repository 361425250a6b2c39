#include "generation/text.h"

#include <algorithm>

namespace lockstep {
namespace {

std::string WithSpecialTokens(const Tokenizer& tokenizer, std::span<const int32_t> tokens) {
  std::string text;
  for (auto begin = tokens.begin();;) {
    const auto end =
        std::find_if(begin, tokens.end(), [&](int32_t id) { return tokenizer.IsSpecial(id); });
    // After any other token, as in Transformers, so that the first keeps its leading space.
    if (begin != end) text += tokenizer.DecodeAfter({begin, begin + 1}, {begin, end});
    if (end == tokens.end()) return text;
    text += tokenizer.Token(*end);
    begin = end + 1;
  }
}

}  // namespace

std::string TextStream::Add(int32_t token) {
  open_.push_back(token);
  const std::string settled = tokenizer_.DecodeAfter(before_, open_, /*finished=*/false);
  std::string piece = Take(settled);
  if (!settled.empty() && settled == tokenizer_.DecodeAfter(before_, open_)) {
    before_ = std::exchange(open_, {});
    given_ = 0;
  }
  return piece;
}

std::string TextStream::Take(const std::string& of_open) {
  if (of_open.size() <= given_) return "";
  std::string piece = of_open.substr(std::exchange(given_, of_open.size()));
  text_ += piece;
  if (on_text_) on_text_(piece);
  return piece;
}

bool CompletesStop(const Tokenizer& tokenizer, std::span<const int32_t> tokens,
                   const std::vector<std::string>& stops) {
  // A token has at least one byte. The first may begin inside a character.
  const size_t longest = std::ranges::max(stops, {}, &std::string::size).size();
  tokens = tokens.last(std::min(tokens.size(), longest + 1));
  const std::string before = WithSpecialTokens(tokenizer, tokens.first(tokens.size() - 1));
  const std::string after = WithSpecialTokens(tokenizer, tokens);
  const size_t same = std::ranges::mismatch(before, after).in1 - before.begin();
  return std::ranges::any_of(stops, [&](const std::string& stop) {
    return after.find(stop, same - std::min(same, stop.size() - 1)) != std::string::npos;
  });
}

}  // namespace lockstep
