// What Python does with strings, on UTF-8. Lengths and places count characters, and all work
// spends steps.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::jinja {

void Append(std::string_view text, std::string& out);

int64_t CountCharacters(std::string_view text);

// The bytes of the first `count` characters.
size_t OffsetOf(std::string_view text, int64_t count);

// The offset in bytes of the first or last `part`, or npos. The time is linear for any text.
size_t Search(std::string_view text, std::string_view part, bool from_right = false);

bool IsSpace(char32_t c);
bool IsPrintable(char32_t c);

// Removes any of `characters` at the ends, or else white space.
std::string_view Strip(std::string_view text, bool left = true, bool right = true,
                       std::optional<std::string_view> characters = std::nullopt);

// At `separator`, or else at runs of white space. A negative `most` is no limit.
std::vector<std::string> Split(std::string_view text, std::optional<std::string_view> separator,
                               int64_t most = -1, bool from_right = false);
std::vector<std::string> SplitLines(std::string_view text, bool keeps_ends = false);

std::string Replace(std::string_view text, std::string_view old, std::string_view with,
                    int64_t most = -1);

std::string Upper(std::string_view text);
std::string Lower(std::string_view text);
std::string Capitalize(std::string_view text);

// Capitalizes each word. The method ends a word at any character without case, and the filter only
// at white space, a hyphen or an opening bracket.
std::string Title(std::string_view text, bool as_filter);

std::string EscapeHtml(std::string_view text);

}  // namespace lockstep::jinja
