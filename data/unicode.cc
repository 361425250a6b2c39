#include "data/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "absl/strings/ascii.h"
#include "core/error.h"

namespace lockstep {
namespace {

const utf8proc_uint8_t* Bytes(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

bool InCategories(char32_t c, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(c));
  return category >= first && category <= last;
}

}  // namespace

char32_t TakeCharacter(std::string_view& text) {
  int32_t c = 0;
  const ptrdiff_t length = utf8proc_iterate(Bytes(text), std::ssize(text), &c);
  if (length > 0) {
    text.remove_prefix(length);
    return c;
  }
  // A character that is cut short counts as one error.
  const auto lead = static_cast<uint8_t>(text[0]);
  text.remove_prefix(1);
  for (int more = lead >= 0xf0 ? 2 : lead >= 0xe0;
       more > 0 && !text.empty() && (text[0] & 0xc0) == 0x80; --more) {
    text.remove_prefix(1);
  }
  return kReplacementCharacter;
}

void AppendCharacter(char32_t c, std::string& out) {
  utf8proc_uint8_t bytes[4];
  out.append(bytes, bytes + utf8proc_encode_char(static_cast<int32_t>(c), bytes));
}

size_t FindInvalidUtf8(std::string_view text) {
  for (ptrdiff_t at = 0, length = 0; at < std::ssize(text); at += length) {
    int32_t c = 0;
    length = absl::ascii_isascii(text[at])
                 ? 1
                 : utf8proc_iterate(Bytes(text) + at, std::ssize(text) - at, &c);
    if (length <= 0) return at;
  }
  return std::string_view::npos;
}

std::string RepairUtf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) AppendCharacter(TakeCharacter(bytes), text);
  return text;
}

bool IsWhitespace(char32_t c) {
  return (c >= '\t' && c <= '\r') || c == 0x85 ||
         InCategories(c, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool IsControl(char32_t c) { return InCategories(c, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO); }

bool IsNonspacingMark(char32_t c) {
  return InCategories(c, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_MN);
}

bool IsPunctuation(char32_t c) {
  return c < 0x80 ? absl::ascii_ispunct(c)
                  : InCategories(c, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

bool IsWordCharacter(char32_t c) {
  return c == '_' || InCategories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL);
}

// The blocks that BERT's tokenizer sets apart.
bool IsHanCharacter(char32_t c) {
  constexpr std::pair<char32_t, char32_t> kBlocks[] = {
      {0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},  {0x20000, 0x2a6df},
      {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf}, {0x2f800, 0x2fa1f}};
  return std::ranges::any_of(
      kBlocks, [&](const auto& block) { return c >= block.first && c <= block.second; });
}

std::string_view StripWhitespace(std::string_view text, bool left, bool right) {
  for (std::string_view rest = text; left && !rest.empty() && IsWhitespace(TakeCharacter(rest));)
    text = rest;
  while (right && !text.empty()) {
    size_t start = text.size() - 1;
    while (start > 0 && (text[start] & 0xc0) == 0x80) --start;
    std::string_view last = text.substr(start);
    if (!IsWhitespace(TakeCharacter(last))) break;
    text = text.substr(0, start);
  }
  return text;
}

std::string Lowercase(std::string_view text) {
  std::string lower;
  ForEachCharacter(text, [&](char32_t c, std::string_view) {
    AppendCharacter(utf8proc_tolower(static_cast<int32_t>(c)), lower);
    if (c == 0x130) AppendCharacter(0x307, lower);  // A dotted capital I keeps its dot.
  });
  return lower;
}

std::string NormalizeUnicode(std::string_view text, std::string_view form) {
  if (std::ranges::all_of(text, absl::ascii_isascii)) return std::string(text);
  const int options = UTF8PROC_STABLE |
                      (form.ends_with('C') ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                      (form.starts_with("NFK") ? UTF8PROC_COMPAT : 0);
  utf8proc_uint8_t* result = nullptr;
  const ptrdiff_t length =
      utf8proc_map(Bytes(text), std::ssize(text), &result, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  if (length < 0) Fail("cannot normalise text: ", utf8proc_errmsg(length));
  return {result, result + length};
}

std::string_view TakeGrapheme(std::string_view& text) {
  const char* start = text.data();
  int32_t state = 0;
  auto previous = static_cast<int32_t>(TakeCharacter(text));
  for (std::string_view rest = text; !rest.empty(); text = rest) {
    const auto next = static_cast<int32_t>(TakeCharacter(rest));
    if (utf8proc_grapheme_break_stateful(std::exchange(previous, next), next, &state)) break;
  }
  return {start, text.data()};
}

}  // namespace lockstep
