#include "data/chat/jinja/value.h"

#include <algorithm>
#include <bit>

#include "core/text.h"
#include "data/chat/jinja/strings.h"
#include "data/unicode.h"

namespace lockstep::jinja {
namespace {

struct StoredItems {
  TemplateValue::Items items;
  bool was_read = false;  // Of a generator.
};

// In the order of Kind.
constexpr std::string_view kKindNames[] = {
    "undefined", "none",       "a boolean", "an integer",    "a float",     "a string",
    "a list",    "a tuple",    "a range",   "a dict's view", "a generator", "a dict",
    "a method",  "a function", "a macro",   "a namespace",   "a loop"};

// The steps for memory of a value's own, beside its contents.
constexpr size_t kAllocationSteps = 4;

}  // namespace

TemplateValue::TemplateValue(double value)
    : kind_(Kind::kFloat), integer_(std::bit_cast<int64_t>(value)) {}

TemplateValue::TemplateValue(std::string text) : kind_(Kind::kString) {
  RequireTextFits(text.size());
  Spend(kAllocationSteps);
  SpendOnBytes(text.size());
  data_ = std::make_shared<std::string>(std::move(text));
}

TemplateValue::TemplateValue(Items items, Kind kind) : kind_(kind), depth_(1) {
  Spend(kAllocationSteps + 2 * items.size());
  for (const TemplateValue& item : items) Contain(item);
  data_ = std::make_shared<StoredItems>(StoredItems{std::move(items)});
}

TemplateValue::TemplateValue(const Members& members)
    : kind_(Kind::kDict), depth_(1), data_(std::make_shared<Members>()) {
  Spend(kAllocationSteps + 4 * members.size());
  auto& own = object<Members>();
  for (const auto& [key, value] : members) {
    Contain(key);
    Contain(value);
    const auto old = std::ranges::find(own, key, &Members::value_type::first);
    if (old == own.end()) {
      own.emplace_back(key, value);
    } else {
      old->second = value;
    }
  }
}

void TemplateValue::Contain(const TemplateValue& part) {
  if (part.depth_ >= kMaxNesting) Fail("a value nests deeper than ", kMaxNesting, " levels");
  depth_ = std::max<uint8_t>(depth_, part.depth_ + 1);
}

TemplateValue TemplateValue::None() { return PointingTo(nullptr, Kind::kNone); }

TemplateValue TemplateValue::Undefined(const TemplateValue& name) {
  TemplateValue value;
  if (name.is(Kind::kString)) value.data_ = name.data_;
  return value;
}

TemplateValue TemplateValue::Markup(std::string text) {
  TemplateValue value(std::move(text));
  value.integer_ = 1;
  return value;
}

TemplateValue TemplateValue::PointingTo(void* object, Kind kind) {
  TemplateValue value;
  value.kind_ = kind;
  value.data_ = std::shared_ptr<void>(std::shared_ptr<void>(), object);  // It owns nothing.
  return value;
}

TemplateValue TemplateValue::FromJson(const Json& json) {
  if (json.is_null()) return None();
  if (json.Is<bool>()) return json.AsBool();
  if (json.Is<int64_t>()) return json.AsInt();
  if (json.Is<double>()) return json.AsDouble();
  if (json.Is<std::string>()) {
    Require(FindInvalidUtf8(json.AsString()) == std::string_view::npos, "the text is not UTF-8");
    return json.AsString();
  }
  if (json.Is<Json::Array>()) {
    Items items;
    for (const Json& item : json.AsArray()) items.push_back(FromJson(item));
    return items;
  }
  Members members;
  for (const auto& [key, value] : json.AsObject())
    members.emplace_back(FromJson(key), FromJson(value));
  return members;
}

bool TemplateValue::has_length() const {
  return is(Kind::kUndefined) || is(Kind::kDict) ||
         (kind_ >= Kind::kString && kind_ <= Kind::kView);
}

int64_t TemplateValue::integer() const {
  if (!is_integer()) FailExpecting("an integer");
  return integer_;
}

double TemplateValue::number() const {
  if (!is_number()) FailExpecting("a number");
  return is_integer() ? static_cast<double>(integer_) : std::bit_cast<double>(integer_);
}

const std::string& TemplateValue::text() const {
  if (!is(Kind::kString)) FailExpecting("a string");
  return object<std::string>();
}

const TemplateValue::Items& TemplateValue::items() const {
  if (kind_ < Kind::kList || kind_ > Kind::kFunction || is(Kind::kDict)) FailExpecting("a list");
  return object<StoredItems>().items;
}

const TemplateValue::Members& TemplateValue::members() const {
  if (!is(Kind::kDict)) FailExpecting("a dict");
  return object<Members>();
}

const TemplateValue* TemplateValue::Find(const TemplateValue& key) const {
  const auto member = std::ranges::find(members(), key, &Members::value_type::first);
  return member == members().end() ? nullptr : &member->second;
}

TemplateValue TemplateValue::Iterated() const {
  Items parts;
  if (is(Kind::kString)) {
    ForEachCharacter(text(), [&](char32_t, std::string_view bytes) { parts.emplace_back(bytes); });
  } else if (is(Kind::kDict)) {
    for (const auto& [key, value] : members()) parts.push_back(key);
  } else if (!is(Kind::kUndefined)) {
    if (kind_ < Kind::kList || kind_ > Kind::kGenerator) FailExpecting("something to loop over");
    // Python would give what the first reader left, which depends on how lazy that was.
    Require(!is(Kind::kGenerator) || !std::exchange(object<StoredItems>().was_read, true),
            "reading a generator twice is not supported; pass it through the filter 'list'");
    return *this;
  }
  return parts;
}

int64_t TemplateValue::Length() const {
  if (!has_length()) FailExpecting("something with a length");
  if (is(Kind::kUndefined)) return 0;
  if (is(Kind::kString)) return CountCharacters(text());
  return is(Kind::kDict) ? std::ssize(members()) : std::ssize(items());
}

bool TemplateValue::IsTrue() const {
  if (is_number()) return number() != 0;
  if (is(Kind::kString)) return !text().empty();
  return has_length() ? Length() > 0 : !is(Kind::kNone);
}

bool TemplateValue::IsSameAs(const TemplateValue& other) const {
  return kind_ == other.kind_ && !is(Kind::kUndefined) && integer_ == other.integer_ &&
         data_ == other.data_;
}

bool TemplateValue::operator==(const TemplateValue& other) const {
  Spend(1);
  if (is_integer() && other.is_integer()) return integer_ == other.integer_;
  if (is_number() && other.is_number()) return number() == other.number();
  if (kind_ != other.kind_) return false;
  if (is(Kind::kUndefined) || data_ == other.data_) return true;
  if (is(Kind::kString)) {
    if (text().size() == other.text().size()) Spend(text().size() / 16);
    return text() == other.text();
  }
  Require(!is(Kind::kView), "comparing views of dicts is not supported");
  if (has_indices()) return items() == other.items();
  return is(Kind::kDict) && Length() == other.Length() &&
         std::ranges::all_of(members(), [&](const auto& member) {
           const TemplateValue* value = other.Find(member.first);
           return value != nullptr && *value == member.second;
         });
}

void TemplateValue::FailExpecting(std::string_view expected) const {
  if (is(Kind::kUndefined) && data_ != nullptr)
    Fail("'", Shortened(object<std::string>()), "' is undefined");
  Fail("expected ", expected, ", but this is ", kKindNames[static_cast<int>(kind_)]);
}

}  // namespace lockstep::jinja
