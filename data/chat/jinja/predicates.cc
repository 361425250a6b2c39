// Jinja's tests, such as `is string`.
#include "core/text.h"
#include "data/chat/jinja/builtins.h"
#include "data/chat/jinja/operators.h"

namespace lockstep::jinja {
namespace {

constexpr std::pair<std::string_view, std::string_view> kComparisonTests[] = {
    {"equalto", "=="}, {"eq", "=="}, {"ne", "!="}, {"lt", "<"},          {"lessthan", "<"},
    {"le", "<="},      {"gt", ">"},  {"ge", ">="}, {"greaterthan", ">"}, {"in", "in"}};

std::optional<bool> TestAlone(std::string_view name, const TemplateValue& input) {
  if (name == "defined") return !input.is(Kind::kUndefined);
  if (name == "undefined") return input.is(Kind::kUndefined);
  if (name == "string") return input.is(Kind::kString);
  if (name == "none") return input.is(Kind::kNone);
  if (name == "mapping") return input.is(Kind::kDict);
  if (name == "boolean") return input.is(Kind::kBool);
  if (name == "integer") return input.is(Kind::kInt);
  if (name == "float") return input.is(Kind::kFloat);
  if (name == "number") return input.is_number();
  if (name == "true" || name == "false") return input.IsSameAs(name == "true");
  if (name == "sequence") return input.has_length() && !input.is(Kind::kView);
  if (name == "iterable")
    return input.has_length() || input.is(Kind::kGenerator) || input.is(Kind::kLoop);
  if (name == "callable") {
    return input.is(Kind::kUndefined) ||
           (input.kind() >= Kind::kMethod && !input.is(Kind::kNamespace));
  }
  if (name == "odd" || name == "even")
    return Calculate("%", input, 2) == TemplateValue(name == "odd");
  return std::nullopt;
}

}  // namespace

bool ApplyTest(std::string_view name, const TemplateValue& input, const Arguments& arguments) {
  if (const std::optional<bool> result = TestAlone(name, input)) {
    arguments.Bind({});
    return *result;
  }
  const auto other = [&] { return arguments.Bind({{"other"}})[0]; };
  for (const auto& [word, op] : kComparisonTests) {
    if (name == word || name == op) return Compare(op, input, other());
  }
  if (name == "sameas") return input.IsSameAs(other());
  if (name == "divisibleby") return Calculate("%", input, other()) == TemplateValue(0);
  Fail("the test '", Shortened(name), "' is not supported");
}

}  // namespace lockstep::jinja
