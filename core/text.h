// Small helpers for text that people read.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// The shortest digits that read back as the same value.
std::string ShortestDigits(double value);
std::string ShortestDigits(float value);

// With JSON's escapes for what a terminal would obey and not show: control characters, line breaks
// and marks that reverse the text. A byte that is not UTF-8 becomes \xNN.
std::string Printable(std::string_view text);

// The same for a whole message, whose own further lines are indented by two spaces.
std::string PrintableMessage(std::string_view message);

// The start of `text`, printable and short enough to quote in a message.
std::string Shortened(std::string_view text);

// To end a message with: a hint at the candidate that `word` is a slip for. Empty if none is near.
std::string DidYouMean(std::string_view word, const std::vector<std::string>& candidates,
                       std::string_view before = "'", std::string_view after = "'");

}  // namespace lockstep
