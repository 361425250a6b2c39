// The methods of strings, lists and dicts.
#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/text.h"
#include "data/chat/jinja/builtins.h"
#include "data/chat/jinja/operators.h"
#include "data/chat/jinja/print.h"
#include "data/chat/jinja/strings.h"

namespace lockstep::jinja {
namespace {

using MethodNames = absl::flat_hash_set<std::string_view>;

const MethodNames& MethodsOf(Kind kind) {
  const auto names = [](std::string_view all) { return MethodNames(absl::StrSplit(all, ' ')); };
  static const auto* const of_strings = new MethodNames(names(
      "capitalize casefold center count encode endswith expandtabs find format format_map index "
      "isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable "
      "isspace istitle isupper join ljust lower lstrip maketrans partition removeprefix "
      "removesuffix replace rfind rindex rjust rpartition rsplit rstrip split splitlines "
      "startswith strip swapcase title translate upper zfill"));
  static const auto* const of_dicts = new MethodNames(
      names("clear copy fromkeys get items keys pop popitem setdefault update values"));
  static const auto* const of_lists =
      new MethodNames(names("append clear copy count extend index insert pop remove reverse sort"));
  return kind == Kind::kString ? *of_strings : (kind == Kind::kDict ? *of_dicts : *of_lists);
}

bool ChangesItsObject(std::string_view name) {
  constexpr std::string_view kNames[] = {"append",     "clear",   "extend", "insert",
                                         "pop",        "popitem", "remove", "reverse",
                                         "setdefault", "sort",    "update"};
  return std::ranges::count(kNames, name) != 0;
}

TemplateValue ListOfTexts(std::vector<std::string> texts) {
  TemplateValue::Items items;
  for (std::string& text : texts) items.emplace_back(std::move(text));
  return items;
}

// str.format, for the fields {}, {0} and {name}.
std::string FormatWithBraces(std::string_view format, const Arguments& arguments) {
  const TemplateValue named(arguments.named);
  std::string text;
  size_t next = 0;
  for (size_t at = 0; (at = format.find_first_of("{}")) != std::string_view::npos;) {
    const bool doubled = at + 1 < format.size() && format[at + 1] == format[at];
    Append(format.substr(0, at + (doubled ? 1 : 0)), text);
    const size_t end = doubled ? at + 1 : format.find('}', at);
    Require(end != std::string_view::npos && end > at, "a brace in a format is not matched");
    const std::string_view field = format.substr(at + 1, end - at - 1);
    format.remove_prefix(end + 1);
    if (doubled) continue;
    const TemplateValue* value = named.Find(field);
    size_t place = next;
    if (field.empty()) ++next;
    if ((field.empty() || absl::SimpleAtoi(field, &place)) && place < arguments.positional.size())
      value = &arguments.positional[place];
    if (value == nullptr)
      Fail("the format '{", Shortened(field), "}' has no value, or is not supported");
    Print(*value, text);
  }
  Append(format, text);
  return text;
}

bool HasAffix(std::string_view text, const TemplateValue& affixes, bool at_start) {
  const auto matches = [&](const TemplateValue& affix) {
    SpendOnBytes(affix.text().size());
    return at_start ? text.starts_with(affix.text()) : text.ends_with(affix.text());
  };
  return affixes.is(Kind::kTuple) ? std::ranges::any_of(affixes.items(), matches)
                                  : matches(affixes);
}

TemplateValue FindInText(std::string_view text, std::string_view name, const Arguments& arguments) {
  const TemplateValue::Items given = arguments.Bind({{"sub"}, {"start", 0}});
  const int64_t length = CountCharacters(text);
  const int64_t start =
      std::max<int64_t>(0, given[1].integer() + (given[1].integer() < 0 ? length : 0));
  text.remove_prefix(OffsetOf(text, start));
  const size_t at = Search(text, given[0].text(), name.starts_with('r'));
  if (at != std::string_view::npos && start <= length)
    return start + CountCharacters(text.substr(0, at));
  Require(name.ends_with("find"), "the string does not hold what '", name, "' looks for");
  return -1;
}

std::optional<TemplateValue> CallOnText(std::string_view text, std::string_view name,
                                        const Arguments& arguments) {
  const auto only = [&] { return arguments.Bind({{"value"}})[0]; };
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    return Strip(text, name != "rstrip", name != "lstrip",
                 TextOrNone(arguments.Bind({{"chars", TemplateValue::None()}})[0]));
  }
  if (name == "split" || name == "rsplit") {
    const TemplateValue::Items given =
        arguments.Bind({{"sep", TemplateValue::None()}, {"maxsplit", -1}});
    return ListOfTexts(Split(text, TextOrNone(given[0]), given[1].integer(), name == "rsplit"));
  }
  if (name == "startswith" || name == "endswith")
    return HasAffix(text, only(), name == "startswith");
  if (name == "removeprefix" || name == "removesuffix") {
    const bool at_start = name == "removeprefix";
    const size_t cut = HasAffix(text, only(), at_start) ? only().text().size() : 0;
    return text.substr(at_start ? cut : 0, text.size() - cut);
  }
  if (name == "replace") {
    const TemplateValue::Items given = arguments.Bind({{"old"}, {"new"}, {"count", -1}});
    return Replace(text, given[0].text(), given[1].text(), given[2].integer());
  }
  if (name == "find" || name == "rfind" || name == "index" || name == "rindex")
    return FindInText(text, name, arguments);
  if (name == "count") {
    if (only().text().empty()) return CountCharacters(text) + 1;
    return Split(text, only().text()).size() - 1;
  }
  if (name == "splitlines")
    return ListOfTexts(SplitLines(text, arguments.Bind({{"keepends", false}})[0].IsTrue()));
  if (name == "join") return ApplyFilter("join", only(), {.positional = {TemplateValue(text)}});
  if (name == "format") return FormatWithBraces(text, arguments);
  if (!arguments.positional.empty() || !arguments.named.empty()) return std::nullopt;
  if (name == "upper") return Upper(text);
  if (name == "lower") return Lower(text);
  if (name == "capitalize") return Capitalize(text);
  if (name == "title") return Title(text, false);
  if (name == "isspace") return !text.empty() && Strip(text).empty();
  return std::nullopt;
}

std::optional<TemplateValue> CallOnDict(const TemplateValue& dict, std::string_view name,
                                        const Arguments& arguments) {
  if (name == "get") {
    const TemplateValue::Items given =
        arguments.Bind({{"key"}, {"default", TemplateValue::None()}});
    const TemplateValue* value = dict.Find(given[0]);
    return value == nullptr ? given[1] : *value;
  }
  if (name == "fromkeys") return std::nullopt;
  arguments.Bind({});
  if (name == "copy") return dict;
  TemplateValue::Items items;
  for (const auto& [key, value] : dict.members()) {
    items.push_back(name == "items" ? TemplateValue({key, value}, Kind::kTuple)
                                    : (name == "keys" ? key : value));
  }
  return TemplateValue(std::move(items), Kind::kView);
}

TemplateValue CallOnList(const TemplateValue& list, std::string_view name,
                         const Arguments& arguments) {
  if (name == "copy") return list;
  const TemplateValue wanted = arguments.Bind({{"value"}})[0];
  if (name == "count") return std::ranges::count(list.items(), wanted);
  const auto found = std::ranges::find(list.items(), wanted);
  Require(found != list.items().end(), "the list does not hold what 'index' looks for");
  return found - list.items().begin();
}

}  // namespace

std::optional<TemplateValue> FindMethod(const TemplateValue& object, const TemplateValue& name) {
  if (!object.is(Kind::kString) && !object.is(Kind::kDict) && !object.has_indices())
    return std::nullopt;
  if (name.text().size() > kMaxNameBytes || !MethodsOf(object.kind()).contains(name.text()))
    return std::nullopt;
  // As in the sandbox that Transformers uses.
  if (ChangesItsObject(name.text())) return TemplateValue::Undefined(name);
  return TemplateValue({object, name}, Kind::kMethod);
}

TemplateValue CallMethod(const TemplateValue& object, std::string_view name,
                         const Arguments& arguments) {
  if (object.has_indices()) return CallOnList(object, name, arguments);
  std::optional<TemplateValue> result = object.is(Kind::kDict)
                                            ? CallOnDict(object, name, arguments)
                                            : CallOnText(object.text(), name, arguments);
  Require(result.has_value(), "the method '", name, "' is not supported");
  return *std::move(result);
}

}  // namespace lockstep::jinja
