// UTF-8 and the character properties that tokenizers and readers need.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace lockstep {

inline constexpr char32_t kReplacementCharacter = 0xfffd;

// Removes the first character of `text`, which is not empty. Bad bytes give the replacement.
char32_t TakeCharacter(std::string_view& text);

void AppendCharacter(char32_t c, std::string& out);

// The offset of the first byte that is not UTF-8, or npos.
size_t FindInvalidUtf8(std::string_view text);

std::string RepairUtf8(std::string_view bytes);

bool IsWhitespace(char32_t c);
bool IsControl(char32_t c);  // Also format and private-use characters.
bool IsNonspacingMark(char32_t c);
bool IsWordCharacter(char32_t c);
bool IsPunctuation(char32_t c);  // Also every ASCII sign, as BERT has it.
bool IsHanCharacter(char32_t c);

std::string_view StripWhitespace(std::string_view text, bool left = true, bool right = true);

// Character by character, whatever the context.
std::string Lowercase(std::string_view text);

// `form` is NFC, NFD, NFKC or NFKD.
std::string NormalizeUnicode(std::string_view text, std::string_view form);

// Removes and returns the first grapheme of `text`, which is not empty.
std::string_view TakeGrapheme(std::string_view& text);

// Calls `visit(character, its bytes)` on each character.
template <typename Visit>
void ForEachCharacter(std::string_view text, const Visit& visit) {
  while (!text.empty()) {
    const char* start = text.data();
    const char32_t c = TakeCharacter(text);
    visit(c, std::string_view(start, text.data()));
  }
}

}  // namespace lockstep
