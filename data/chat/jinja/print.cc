#include "data/chat/jinja/print.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/str_format.h"
#include "core/text.h"
#include "data/chat/jinja/operators.h"
#include "data/chat/jinja/strings.h"
#include "data/unicode.h"

namespace lockstep::jinja {
namespace {

std::string FloatText(double value) {
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value < 0 ? "-inf" : "inf";
  const bool plain = value == 0 || (std::abs(value) >= 1e-4 && std::abs(value) < 1e16);
  std::array<char, 40> digits{};
  const auto format = plain ? std::chars_format::fixed : std::chars_format::scientific;
  const std::string text(
      digits.data(),
      std::to_chars(digits.data(), digits.data() + digits.size(), value, format).ptr);
  return plain && text.find('.') == std::string::npos ? text + ".0" : text;
}

// `escape` gives what stands for a character, or nothing if that stays as it is.
template <typename Escape>
void PrintQuoted(std::string_view text, char quote, const Escape& escape, std::string& out) {
  Spend(1 + text.size() / 4);
  out += quote;
  ForEachCharacter(text, [&](char32_t c, std::string_view bytes) {
    const size_t named = std::u32string_view(U"\n\r\t\\").find(c);
    if (named != std::string_view::npos || c == static_cast<char32_t>(quote)) {
      out += {'\\', named == std::string_view::npos ? quote : "nrt\\"[named]};
    } else if (const std::string escaped = escape(static_cast<uint32_t>(c)); !escaped.empty()) {
      Append(escaped, out);
    } else {
      out += bytes;
    }
  });
  out += quote;
}

std::string PythonEscape(uint32_t c) {
  if (IsPrintable(c)) return "";
  if (c < 0x100) return absl::StrFormat("\\x%02x", c);
  return c < 0x10000 ? absl::StrFormat("\\u%04x", c) : absl::StrFormat("\\U%08x", c);
}

std::string JsonEscape(uint32_t c, bool only_ascii) {
  if (c == '\b' || c == '\f') return c == '\b' ? "\\b" : "\\f";
  if (c >= ' ' && (c < 0x7f || !only_ascii)) return "";
  if (c < 0x10000) return absl::StrFormat("\\u%04x", c);
  return absl::StrFormat("\\u%04x\\u%04x", 0xd7c0 + (c >> 10), 0xdc00 + (c & 0x3ff));
}

// Python's repr(), which is how the parts of a list or a dict are printed.
void PrintPart(const TemplateValue& value, std::string& out) {
  if (value.is(Kind::kUndefined)) return Append("Undefined", out);
  if (!value.is(Kind::kString)) return Print(value, out);
  const std::string& text = value.text();
  const bool doubled = text.find('\'') != std::string::npos && text.find('"') == std::string::npos;
  if (value.is_markup()) Append("Markup(", out);
  PrintQuoted(text, doubled ? '"' : '\'', PythonEscape, out);
  if (value.is_markup()) Append(")", out);
}

void PrintJson(const TemplateValue& value, const JsonStyle& style, int depth, std::string& out) {
  const auto break_line = [&](int levels) {
    if (!style.indent) return;
    Append("\n", out);
    for (int i = 0; i < levels; ++i) Append(*style.indent, out);
  };
  const auto print_all = [&](const auto& parts, std::string_view brackets, const auto& print) {
    Append(brackets.substr(0, 1), out);
    for (const auto& part : parts) {
      if (&part != parts.data()) Append(style.after_item, out);
      break_line(depth + 1);
      print(part);
    }
    if (!parts.empty()) break_line(depth);
    Append(brackets.substr(1), out);
  };
  if (value.is(Kind::kString)) {
    PrintQuoted(
        value.text(), '"', [&](uint32_t c) { return JsonEscape(c, style.only_ascii); }, out);
  } else if (value.is(Kind::kList) || value.is(Kind::kTuple)) {
    print_all(value.items(), "[]",
              [&](const TemplateValue& item) { PrintJson(item, style, depth + 1, out); });
  } else if (value.is(Kind::kDict)) {
    TemplateValue::Members members = value.members();
    if (style.sorts_keys)
      std::ranges::stable_sort(members, Less, &TemplateValue::Members::value_type::first);
    print_all(members, "{}", [&](const auto& member) {
      const TemplateValue& key = member.first;
      if (key.kind() > Kind::kString) key.FailExpecting("a key that JSON can hold");
      PrintJson(key.is(Kind::kString) ? key : TemplateValue(ToJson(key, {})), style, depth, out);
      Append(style.after_key, out);
      PrintJson(member.second, style, depth + 1, out);
    });
  } else if (value.is(Kind::kNone) || value.is(Kind::kBool)) {
    Append(value.is(Kind::kNone) ? "null" : (value.IsTrue() ? "true" : "false"), out);
  } else {
    if (!value.is_number()) value.FailExpecting("a value that JSON can hold");
    Append(Replace(Replace(Printed(value), "inf", "Infinity"), "nan", "NaN"), out);
  }
}

}  // namespace

void Print(const TemplateValue& value, std::string& out) {
  switch (value.kind()) {
    case Kind::kUndefined:
      return;
    case Kind::kNone:
      return Append("None", out);
    case Kind::kBool:
      return Append(value.IsTrue() ? "True" : "False", out);
    case Kind::kInt:
      return Append(absl::StrCat(value.integer()), out);
    case Kind::kFloat:
      return Append(FloatText(value.number()), out);
    case Kind::kString:
      return Append(value.text(), out);
    case Kind::kList:
    case Kind::kTuple:
      Append(value.is(Kind::kList) ? "[" : "(", out);
      for (const TemplateValue& item : value.items()) {
        if (&item != value.items().data()) Append(", ", out);
        PrintPart(item, out);
      }
      return Append(value.is(Kind::kList) ? "]" : (value.Length() == 1 ? ",)" : ")"), out);
    case Kind::kDict:
      Append("{", out);
      for (const auto& member : value.members()) {
        if (&member != value.members().data()) Append(", ", out);
        PrintPart(member.first, out);
        Append(": ", out);
        PrintPart(member.second, out);
      }
      return Append("}", out);
    default:
      value.FailExpecting("something that can be printed");
  }
}

std::string Printed(const TemplateValue& value) {
  std::string text;
  Print(value, text);
  return text;
}

std::string ToJson(const TemplateValue& value, const JsonStyle& style) {
  std::string text;
  PrintJson(value, style, 0, text);
  return text;
}

std::string FormatWithPercent(std::string_view format, const TemplateValue::Items& values) {
  std::string text;
  size_t used = 0;
  for (size_t at = 0; (at = format.find('%')) != std::string_view::npos;) {
    Append(format.substr(0, at), text);
    const std::string_view field = format.substr(at, 2);
    format.remove_prefix(at + field.size());
    if (field == "%%") {
      Append("%", text);
      continue;
    }
    if (field != "%s" && field != "%d")
      Fail("the format '", Shortened(field), "' is not supported");
    Require(used < values.size(), "the format has more fields than values");
    Print(field == "%s" ? values[used] : TemplateValue(values[used].integer()), text);
    ++used;
  }
  Require(used == values.size(), "the format has fewer fields than values");
  Append(format, text);
  return text;
}

}  // namespace lockstep::jinja
