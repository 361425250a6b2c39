// Small helpers for text that people read.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// The shortest digits that read back as the same value.
std::string ShortestDigits(double value);
std::string ShortestDigits(float value);

// The start of `text`, short enough to quote in a message.
std::string Shortened(std::string_view text);

// The candidate with the least edit distance to `word`. `candidates` is not empty.
std::string NearestWord(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace lockstep
