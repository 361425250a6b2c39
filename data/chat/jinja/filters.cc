// The filters on strings, numbers and any value.
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "core/text.h"
#include "data/chat/jinja/builtins.h"
#include "data/chat/jinja/operators.h"
#include "data/chat/jinja/print.h"
#include "data/chat/jinja/strings.h"

namespace lockstep::jinja {
namespace {

// An indent is given as its text, or as a number of spaces.
std::string IndentOf(const TemplateValue& width) {
  return width.is(Kind::kString) ? Printed(width) : Calculate("*", " ", width).text();
}

// Transformers' own, which does not escape HTML as Jinja's does.
TemplateValue JsonFilter(const TemplateValue& input, const Arguments& arguments) {
  const TemplateValue::Items given = arguments.Bind({{"ensure_ascii", false},
                                                     {"indent", TemplateValue::None()},
                                                     {"separators", TemplateValue::None()},
                                                     {"sort_keys", false}});
  JsonStyle style{.only_ascii = given[0].IsTrue(), .sorts_keys = given[3].IsTrue()};
  if (!given[1].is(Kind::kNone)) {
    style.indent = IndentOf(given[1]);
    style.after_item = ",";
  }
  if (!given[2].is(Kind::kNone)) {
    const TemplateValue pair = given[2].Iterated();
    Require(pair.items().size() == 2, "'separators' must be two strings");
    style.after_item = Printed(pair.items()[0]);
    style.after_key = Printed(pair.items()[1]);
  }
  return ToJson(input, style);
}

TemplateValue IndentFilter(const TemplateValue& input, const Arguments& arguments) {
  const TemplateValue::Items given =
      arguments.Bind({{"width", 4}, {"first", false}, {"blank", false}});
  const std::string indent = IndentOf(given[0]);
  const std::vector<std::string> lines = SplitLines(input.text() + "\n");
  std::string text;
  for (const std::string& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) Append("\n", text);
    if (is_first ? given[1].IsTrue() : given[2].IsTrue() || !line.empty()) Append(indent, text);
    Append(line, text);
  }
  return text;
}

// The filters `int` and `float`, which give their default for what is no number.
TemplateValue NumberFilter(const TemplateValue& input, const Arguments& arguments, bool whole) {
  TemplateValue fallback =
      arguments.Bind({{"default", whole ? TemplateValue(0) : TemplateValue(0.0)}})[0];
  if (whole && input.is_integer()) return input.integer();
  double number = 0;
  if (input.is(Kind::kString)) {
    const std::string digits = Replace(Strip(input.text()), "_", "");
    if (int64_t exact = 0; whole && absl::SimpleAtoi(digits, &exact)) return exact;
    if (absl::StrContainsIgnoreCase(digits, "x") || !absl::SimpleAtod(digits, &number))
      return fallback;
  } else if (input.is_number() || input.is(Kind::kUndefined)) {
    number = input.number();
  } else {
    return fallback;
  }
  if (!whole) return number;
  if (!std::isfinite(number)) return fallback;
  Require(std::abs(number) < 0x1p63, "an integer beyond 64 bits is not supported");
  return static_cast<int64_t>(number);
}

std::optional<TemplateValue> FilterAlone(std::string_view name, const TemplateValue& input) {
  if (name == "length" || name == "count") return input.Length();
  if (name == "string") return input.is(Kind::kString) ? input : TemplateValue(Printed(input));
  if (name == "safe") return TemplateValue::Markup(Printed(input));
  if (name == "escape" || name == "e")
    return input.is_markup() ? input : TemplateValue::Markup(EscapeHtml(Printed(input)));
  if (name == "upper") return Upper(Printed(input));
  if (name == "lower") return Lower(Printed(input));
  if (name == "capitalize") return Capitalize(Printed(input));
  if (name == "title") return Title(Printed(input), true);
  if (name == "abs") return Calculate("*", input, std::signbit(input.number()) ? -1 : 1);
  return std::nullopt;
}

}  // namespace

TemplateValue ApplyFilter(std::string_view name, const TemplateValue& input,
                          const Arguments& arguments) {
  if (std::optional<TemplateValue> result = FilterAlone(name, input)) {
    arguments.Bind({});
    return *std::move(result);
  }
  if (name == "trim") {
    return Strip(Printed(input), true, true,
                 TextOrNone(arguments.Bind({{"chars", TemplateValue::None()}})[0]));
  }
  if (name == "default" || name == "d") {
    const TemplateValue::Items given = arguments.Bind({{"default_value", ""}, {"boolean", false}});
    return input.is(Kind::kUndefined) || (given[1].IsTrue() && !input.IsTrue()) ? given[0] : input;
  }
  if (name == "replace") {
    const TemplateValue::Items given =
        arguments.Bind({{"old"}, {"new"}, {"count", TemplateValue::None()}});
    return Replace(Printed(input), Printed(given[0]), Printed(given[1]),
                   given[2].is(Kind::kNone) ? -1 : given[2].integer());
  }
  if (name == "tojson") return JsonFilter(input, arguments);
  if (name == "indent") return IndentFilter(input, arguments);
  if (name == "int" || name == "float") return NumberFilter(input, arguments, name == "int");
  if (name == "format" && arguments.named.empty())
    return FormatWithPercent(Printed(input), arguments.positional);
  if (std::optional<TemplateValue> result = ApplyListFilter(name, input, arguments))
    return *std::move(result);
  Fail("the filter '", Shortened(name), "' is not supported");
}

}  // namespace lockstep::jinja
