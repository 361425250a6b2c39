#include "data/chat/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/str_replace.h"
#include "core/error.h"
#include "data/chat/jinja/limits.h"
#include "data/unicode.h"

namespace lockstep::jinja {
namespace {

bool StartsCharacter(char byte) { return (byte & 0xc0) != 0x80; }

utf8proc_category_t CategoryOf(char32_t c) { return utf8proc_category(static_cast<int32_t>(c)); }

bool HasCase(char32_t c) {
  return CategoryOf(c) >= UTF8PROC_CATEGORY_LU && CategoryOf(c) <= UTF8PROC_CATEGORY_LT;
}

// Looking at each character takes longer than copying it.
void SpendOnCharacters(std::string_view text) { Spend(1 + text.size() / 4); }

std::string_view LastCharacter(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && !StartsCharacter(text[start])) --start;
  return text.substr(start);
}

char32_t FirstOf(std::string_view text) { return text.empty() ? 0 : TakeCharacter(text); }

std::string Backwards(std::string_view text) {
  SpendOnCharacters(text);
  std::string result;
  for (; !text.empty(); text.remove_suffix(LastCharacter(text).size()))
    result += LastCharacter(text);
  return result;
}

void AddPiece(std::string_view piece, std::vector<std::string>& pieces) {
  Spend(4);
  SpendOnBytes(piece.size());
  pieces.emplace_back(piece);
}

size_t FindSpace(std::string_view text) {
  for (std::string_view rest = text; !rest.empty();) {
    const size_t at = text.size() - rest.size();
    if (IsSpace(TakeCharacter(rest))) return at;
  }
  return std::string_view::npos;
}

}  // namespace

void Append(std::string_view text, std::string& out) {
  RequireTextFits(out.size() + text.size());
  SpendOnBytes(text.size());
  out += text;
}

int64_t CountCharacters(std::string_view text) {
  SpendOnBytes(text.size());
  return std::ranges::count_if(text, StartsCharacter);
}

size_t OffsetOf(std::string_view text, int64_t count) {
  size_t at = 0;
  while (at < text.size() && (!StartsCharacter(text[at]) || count-- > 0)) ++at;
  SpendOnBytes(at);
  return at;
}

size_t Search(std::string_view text, std::string_view part, bool from_right) {
  if (part.empty()) return from_right ? text.size() : 0;
  if (part.size() > text.size()) return std::string_view::npos;
  if (from_right) {
    const size_t at = Search(Backwards(text), Backwards(part));
    return at == std::string_view::npos ? at : text.size() - at - part.size();
  }
  const auto* found =
      static_cast<const char*>(memmem(text.data(), text.size(), part.data(), part.size()));
  SpendOnBytes(found == nullptr ? text.size() : found - text.data() + part.size());
  return found == nullptr ? std::string_view::npos : found - text.data();
}

bool IsSpace(char32_t c) { return IsWhitespace(c) || (c >= 0x1c && c <= 0x1f); }

bool IsPrintable(char32_t c) {
  return c == ' ' || (CategoryOf(c) != UTF8PROC_CATEGORY_CN && !IsSpace(c) && !IsControl(c));
}

std::string_view Strip(std::string_view text, bool left, bool right,
                       std::optional<std::string_view> characters) {
  const auto goes = [&](std::string_view one) {
    Spend(1);
    return characters ? Search(*characters, one) != std::string_view::npos : IsSpace(FirstOf(one));
  };
  while (left && !text.empty()) {
    std::string_view rest = text;
    TakeCharacter(rest);
    if (!goes(text.substr(0, text.size() - rest.size()))) break;
    text = rest;
  }
  while (right && !text.empty() && goes(LastCharacter(text)))
    text.remove_suffix(LastCharacter(text).size());
  return text;
}

std::vector<std::string> Split(std::string_view text, std::optional<std::string_view> separator,
                               int64_t most, bool from_right) {
  Require(!separator || !separator->empty(), "the separator is empty");
  std::vector<std::string> pieces;
  if (from_right) {
    const std::string mirrored = Backwards(separator.value_or(""));
    if (separator) separator = mirrored;
    for (const std::string& piece : Split(Backwards(text), separator, most))
      pieces.push_back(Backwards(piece));
    std::ranges::reverse(pieces);
    return pieces;
  }
  if (!separator) SpendOnCharacters(text);
  while (true) {
    if (!separator) text = Strip(text, true, false);
    if (std::ssize(pieces) == most) break;
    const size_t at = separator ? Search(text, *separator) : FindSpace(text);
    if (at == std::string_view::npos) break;
    AddPiece(text.substr(0, at), pieces);
    text.remove_prefix(at + separator.value_or("").size());
  }
  if (separator || !text.empty()) AddPiece(text, pieces);
  return pieces;
}

std::vector<std::string> SplitLines(std::string_view text, bool keeps_ends) {
  constexpr std::u32string_view kBreaks = U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029";
  SpendOnCharacters(text);
  std::vector<std::string> lines;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t length = text.size() - rest.size();
    const char32_t c = TakeCharacter(rest);
    if (kBreaks.find(c) == std::u32string_view::npos) continue;
    if (c == '\r' && rest.starts_with('\n')) rest.remove_prefix(1);
    AddPiece(text.substr(0, keeps_ends ? text.size() - rest.size() : length), lines);
    text = rest;
  }
  if (!text.empty()) AddPiece(text, lines);
  return lines;
}

std::string Replace(std::string_view text, std::string_view old, std::string_view with,
                    int64_t most) {
  std::string result;
  for (int64_t done = 0; done != most; ++done) {
    // The empty string is found before each character, and at the end.
    if (old.empty() && done > 0 && text.empty()) break;
    const size_t at = old.empty() && done > 0 ? OffsetOf(text, 1) : Search(text, old);
    if (at == std::string_view::npos) break;
    Append(text.substr(0, at), result);
    Append(with, result);
    text.remove_prefix(at + old.size());
  }
  Append(text, result);
  return result;
}

std::string Upper(std::string_view text) {
  Spend(text.size());
  std::string upper;
  ForEachCharacter(text, [&](char32_t c, std::string_view) {
    // A letter such as the sharp s becomes several, which are those of its case folding.
    int32_t parts[4];
    ptrdiff_t count = utf8proc_decompose_char(static_cast<int32_t>(c), parts, std::ssize(parts),
                                              UTF8PROC_CASEFOLD, nullptr);
    if (count < 2 || count > std::ssize(parts) || CategoryOf(c) == UTF8PROC_CATEGORY_LU) {
      parts[0] = static_cast<int32_t>(c);
      count = 1;
    }
    for (ptrdiff_t i = 0; i < count; ++i) AppendCharacter(utf8proc_toupper(parts[i]), upper);
  });
  return upper;
}

std::string Lower(std::string_view text) {
  constexpr char32_t kSigma = 0x3a3;
  Spend(text.size());
  std::string lower;
  for (char32_t previous = 0; !text.empty();) {
    const std::string_view from = text;
    const char32_t c = TakeCharacter(text);
    const bool ends_word = c == kSigma && HasCase(previous) && !HasCase(FirstOf(text));
    lower += ends_word ? "\u03c2" : Lowercase(from.substr(0, from.size() - text.size()));
    previous = c;
  }
  return lower;
}

std::string Capitalize(std::string_view text) {
  const std::string_view first = text.substr(0, OffsetOf(text, 1));
  const std::string upper = Upper(first);
  const size_t head = OffsetOf(upper, 1);
  return upper.substr(0, head) + Lower(upper.substr(head)) +
         Lower(text).substr(Lower(first).size());
}

std::string Title(std::string_view text, bool as_filter) {
  std::string result;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t length = text.size() - rest.size();
    const char32_t c = TakeCharacter(rest);
    Spend(1);
    if (as_filter ? !IsSpace(c) && std::u32string_view(U"-({[<").find(c) == std::string_view::npos
                  : HasCase(c))
      continue;
    Append(Capitalize(text.substr(0, length)), result);
    AppendCharacter(c, result);
    text = rest;
  }
  return result + Capitalize(text);
}

std::string EscapeHtml(std::string_view text) {
  Spend(text.size());
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}});
}

}  // namespace lockstep::jinja
