// The functions that every template has, and how any call's arguments find their parameters.
#include <algorithm>

#include "core/text.h"
#include "data/chat/jinja/builtins.h"
#include "data/chat/jinja/print.h"
#include "data/chat/jinja/strings.h"

namespace lockstep::jinja {
namespace {

constexpr size_t kMaxRange = 100'000;  // As in Jinja's sandbox.
constexpr size_t kMaxMessageBytes = 500;

// The fields of kToday. The C library's would depend on the locale.
constexpr std::pair<std::string_view, std::string_view> kDateFields[] = {
    {"%Y", "2026"}, {"%y", "26"},      {"%m", "01"},  {"%-m", "1"},       {"%d", "01"},
    {"%-d", "1"},   {"%e", " 1"},      {"%j", "001"}, {"%F", kToday},     {"%b", "Jan"},
    {"%H", "00"},   {"%B", "January"}, {"%a", "Thu"}, {"%A", "Thursday"}, {"%M", "00"},
    {"%S", "00"},   {"%I", "12"},      {"%p", "AM"},  {"%T", "00:00:00"}, {"%Z", ""},
    {"%z", ""},     {"%%", "%"}};

std::string FormatToday(std::string_view format) {
  std::string text;
  for (size_t at = 0; (at = format.find('%')) != std::string_view::npos;) {
    Append(format.substr(0, at), text);
    format.remove_prefix(at);
    const auto* const field = std::ranges::find_if(
        kDateFields, [&](const auto& known) { return format.starts_with(known.first); });
    if (field == std::end(kDateFields))
      Fail("the date format '", Shortened(format.substr(0, 2)), "' is not supported");
    Append(field->second, text);
    format.remove_prefix(field->first.size());
  }
  Append(format, text);
  return text;
}

TemplateValue MakeRange(const Arguments& arguments) {
  const TemplateValue::Items given = arguments.positional.size() == 1
                                         ? TemplateValue::Items{0, arguments.Bind({{"stop"}})[0], 1}
                                         : arguments.Bind({{"start"}, {"stop"}, {"step", 1}});
  const int64_t stop = given[1].integer();
  const int64_t step = given[2].integer();
  Require(step != 0, "a range's step is zero");
  TemplateValue::Items items;
  for (int64_t i = given[0].integer(); step > 0 ? i < stop : i > stop;) {
    Require(items.size() < kMaxRange, "a range has more than ", kMaxRange, " items");
    items.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return {std::move(items), Kind::kRange};
}

TemplateValue MakeDict(const Arguments& arguments) {
  Require(arguments.positional.size() <= 1, "too many arguments");
  TemplateValue::Members members;
  for (const TemplateValue& source : arguments.positional) {
    if (source.is(Kind::kUndefined)) source.FailExpecting("a dict");
    if (source.is(Kind::kDict)) {
      members = source.members();
      continue;
    }
    const TemplateValue pairs = source.Iterated();
    for (const TemplateValue& pair : pairs.items()) {
      if (!pair.has_indices() || pair.Length() != 2) pair.FailExpecting("a key and a value");
      members.emplace_back(pair.items()[0], pair.items()[1]);
    }
  }
  members.insert(members.end(), arguments.named.begin(), arguments.named.end());
  return members;
}

}  // namespace

TemplateValue::Items Arguments::Bind(const std::vector<Parameter>& parameters) const {
  Require(positional.size() <= parameters.size(), "too many arguments");
  Spend(parameters.size() * (1 + named.size()));
  std::vector<std::optional<TemplateValue>> given(positional.begin(), positional.end());
  given.resize(parameters.size());
  for (const auto& [name, value] : named) {
    const size_t place =
        std::ranges::find(parameters, name.text(), &Parameter::name) - parameters.begin();
    if (place == given.size() || given[place])
      Fail("the argument '", Shortened(name.text()), "' is unknown, or given twice");
    given[place] = value;
  }
  TemplateValue::Items values;
  for (size_t i = 0; i < given.size(); ++i) {
    if (!given[i]) given[i] = parameters[i].fallback;
    Require(given[i].has_value(), "the argument '", parameters[i].name, "' is missing");
    values.push_back(*std::move(given[i]));
  }
  return values;
}

bool IsFunction(std::string_view name) {
  constexpr std::string_view kNames[] = {"cycler", "dict",        "joiner",
                                         "lipsum", "namespace",   "raise_exception",
                                         "range",  "strftime_now"};
  return std::ranges::count(kNames, name) != 0;
}

TemplateValue CallFunction(std::string_view name, const Arguments& arguments) {
  if (name == "range") return MakeRange(arguments);
  if (name == "dict" || name == "namespace") return MakeDict(arguments);
  if (name == "strftime_now") return FormatToday(arguments.Bind({{"format"}})[0].text());
  Require(name == "raise_exception", "the function '", name, "' is not supported");
  Fail(Printable(Printed(arguments.Bind({{"message"}})[0]).substr(0, kMaxMessageBytes)));
}

}  // namespace lockstep::jinja
