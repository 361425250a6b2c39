#include "data/chat/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "data/chat/jinja/builtins.h"
#include "data/chat/jinja/loop.h"
#include "data/chat/jinja/print.h"
#include "data/chat/jinja/strings.h"

namespace lockstep::jinja {
namespace {

TemplateValue WithIntegers(std::string_view op, int64_t a, int64_t b) {
  int64_t result = 1;
  bool overflows = false;
  if (op == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (op == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (op == "*") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (op == "**") {
    Require(b >= 0, "a negative power is not supported");
    Spend(b);
    for (; b > 0 && !overflows; --b) overflows = __builtin_mul_overflow(result, a, &result);
  } else if (b == -1) {  // The one divisor that can overflow.
    return op == "%" ? TemplateValue(0) : WithIntegers("-", 0, a);
  } else {
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    result = op == "%" ? a % b + (rounded_up ? b : 0) : a / b - (rounded_up ? 1 : 0);
  }
  Require(!overflows, "an integer beyond 64 bits is not supported");
  return result;
}

TemplateValue WithFloats(std::string_view op, double a, double b) {
  if (op == "+") return a + b;
  if (op == "-") return a - b;
  if (op == "*") return a * b;
  Require(op == "/", "the operator '", op, "' is not supported on floats");
  return a / b;
}

bool IsListOrTuple(const TemplateValue& value) {
  return value.is(Kind::kList) || value.is(Kind::kTuple);
}

TemplateValue Joined(const TemplateValue& a, const TemplateValue& b) {
  if (a.is(Kind::kString)) {
    if (!a.is_markup() && !b.is_markup()) return a.text() + b.text();
    const auto safe = [](const TemplateValue& v) {
      return v.is_markup() ? v.text() : EscapeHtml(v.text());
    };
    return TemplateValue::Markup(safe(a) + safe(b));
  }
  if (b.kind() != a.kind()) b.FailExpecting(a.is(Kind::kList) ? "a list" : "a tuple");
  TemplateValue::Items items = a.items();
  items.insert(items.end(), b.items().begin(), b.items().end());
  return {std::move(items), a.kind()};
}

TemplateValue Repeated(const TemplateValue& part, int64_t times) {
  std::string text;
  TemplateValue::Items items;
  for (; times > 0; --times) {
    if (part.is(Kind::kString)) {
      Append(part.text(), text);
    } else {
      Spend(1 + 4 * part.items().size());
      items.insert(items.end(), part.items().begin(), part.items().end());
    }
  }
  return part.is(Kind::kString) ? TemplateValue(std::move(text))
                                : TemplateValue(std::move(items), part.kind());
}

bool Contains(const TemplateValue& whole, const TemplateValue& part) {
  if (whole.is(Kind::kString)) return Search(whole.text(), part.text()) != std::string_view::npos;
  if (whole.is(Kind::kDict)) return whole.Find(part) != nullptr;
  const TemplateValue all = whole.Iterated();
  return std::ranges::find(all.items(), part) != all.items().end();
}

std::optional<TemplateValue> OwnAttribute(const TemplateValue& object, const TemplateValue& name) {
  if (object.is(Kind::kLoop)) return object.object<Loop>().Attribute(name);
  if (!object.is(Kind::kNamespace)) return FindMethod(object, name);
  SpendOnBytes(name.text().size());
  const auto& variables = object.object<Namespace>();
  const auto found = variables.find(name.text());
  return found == variables.end() ? std::nullopt : std::optional(found->second);
}

std::optional<TemplateValue> OwnItem(const TemplateValue& object, const TemplateValue& key) {
  if (object.is(Kind::kDict)) {
    const TemplateValue* value = object.Find(key);
    return value == nullptr ? std::nullopt : std::optional(*value);
  }
  if (!key.is_integer() || !(object.has_indices() || object.is(Kind::kString))) return std::nullopt;
  const int64_t index = key.integer() + (key.integer() < 0 ? object.Length() : 0);
  if (index < 0) return std::nullopt;
  if (object.has_indices())
    return index < object.Length() ? std::optional(object.items()[index]) : std::nullopt;
  const auto rest = std::string_view(object.text()).substr(OffsetOf(object.text(), index));
  return rest.empty() ? std::nullopt
                      : std::optional(TemplateValue(rest.substr(0, OffsetOf(rest, 1))));
}

}  // namespace

TemplateValue Calculate(std::string_view op, const TemplateValue& a, const TemplateValue& b) {
  if (op == "~") return Printed(a) + Printed(b);
  const auto is_sequence = [](const TemplateValue& v) {
    return v.is(Kind::kString) || IsListOrTuple(v);
  };
  if (op == "+" && is_sequence(a)) return Joined(a, b);
  if (op == "*" && is_sequence(a)) return Repeated(a, b.integer());
  if (op == "*" && is_sequence(b)) return Repeated(b, a.integer());
  if (op == "%" && a.is(Kind::kString))
    return FormatWithPercent(a.text(), b.is(Kind::kTuple) ? b.items() : TemplateValue::Items(1, b));
  if (!a.is_number()) a.FailExpecting(op == "+" ? "a string, a list or a number" : "a number");
  Require(b.number() != 0 || (op != "/" && op != "//" && op != "%"), "division by zero");
  return a.is_integer() && b.is_integer() && op != "/" ? WithIntegers(op, a.integer(), b.integer())
                                                       : WithFloats(op, a.number(), b.number());
}

bool Less(const TemplateValue& a, const TemplateValue& b) {
  Spend(1);
  if (a.is_integer() && b.is_integer()) return a.integer() < b.integer();
  if (a.is_number()) return a.number() < b.number();
  if (a.is(Kind::kString)) {
    SpendOnBytes(std::min(a.text().size(), b.text().size()));
    return a.text() < b.text();
  }
  if (!IsListOrTuple(a)) a.FailExpecting("something that has an order");
  if (b.kind() != a.kind()) b.FailExpecting(a.is(Kind::kList) ? "a list" : "a tuple");
  const auto [left, right] = std::ranges::mismatch(a.items(), b.items());
  return right != b.items().end() && (left == a.items().end() || Less(*left, *right));
}

bool Compare(std::string_view op, const TemplateValue& a, const TemplateValue& b) {
  if (op == "==" || op == "!=") return (a == b) == (op == "==");
  if (op.ends_with("in")) return Contains(b, a) == (op == "in");
  return (op.starts_with('<') ? Less(a, b) : Less(b, a)) || (op.ends_with('=') && a == b);
}

TemplateValue Attribute(const TemplateValue& object, const TemplateValue& name) {
  if (object.is(Kind::kUndefined)) object.FailExpecting("something with attributes");
  if (std::optional<TemplateValue> found = OwnAttribute(object, name)) return *std::move(found);
  return OwnItem(object, name).value_or(TemplateValue::Undefined(name));
}

TemplateValue Item(const TemplateValue& object, const TemplateValue& key) {
  if (object.is(Kind::kUndefined)) object.FailExpecting("something with items");
  if (std::optional<TemplateValue> found = OwnItem(object, key)) return *std::move(found);
  if (!key.is(Kind::kString)) return {};
  return OwnAttribute(object, key).value_or(TemplateValue::Undefined(key));
}

TemplateValue Slice(const TemplateValue& object, const TemplateValue& start,
                    const TemplateValue& stop, const TemplateValue& step) {
  const bool is_text = object.is(Kind::kString);
  if (!is_text && !object.has_indices()) object.FailExpecting("a string or a list");
  const int64_t length = object.Length();
  const int64_t stride =
      step.is(Kind::kNone) ? 1 : std::clamp(step.integer(), -length - 1, length + 1);
  Require(stride != 0, "a slice's step is zero");
  const int64_t least = stride > 0 ? 0 : -1;
  const auto place = [&](const TemplateValue& bound, bool at_end) {
    if (bound.is(Kind::kNone)) return at_end ? least + length : least;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? length : 0), least, least + length);
  };
  const int64_t from = place(start, stride < 0);
  const int64_t to = place(stop, stride > 0);
  if (is_text && stride == 1) {
    const auto rest = std::string_view(object.text()).substr(OffsetOf(object.text(), from));
    return rest.substr(0, OffsetOf(rest, to - from));
  }
  const TemplateValue all = object.Iterated();
  TemplateValue::Items items;
  for (int64_t i = from; stride > 0 ? i < to : i > to; i += stride) items.push_back(all.items()[i]);
  if (!is_text) return {std::move(items), object.kind()};
  std::string text;
  for (const TemplateValue& character : items) text += character.text();
  return text;
}

}  // namespace lockstep::jinja
