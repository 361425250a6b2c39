// The values of a template, which behave as Python's do.
//
// A value owns only what cannot change, and that nests at most kMaxNesting deep. So there are no
// cycles, and walking or destroying one cannot overflow the stack. What can change, such as a
// namespace, belongs to the interpreter, and a value only points to it.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "data/chat/jinja/limits.h"
#include "io/json.h"

namespace lockstep::jinja {

enum class Kind : uint8_t {
  kUndefined,
  kNone,
  kBool,
  kInt,
  kFloat,
  kString,
  kList,
  kTuple,
  kRange,
  kView,       // Of a dict's keys, values or items. It has a length, but no indices.
  kGenerator,  // From filters such as `map`. It is always true, and can be read once.
  kDict,
  kMethod,    // Its items are the object and the method's name.
  kFunction,  // Its one item is the function's name.
  kMacro,
  kNamespace,
  kLoop,
};

class TemplateValue {
 public:
  using Items = std::vector<TemplateValue>;
  using Members = std::vector<std::pair<TemplateValue, TemplateValue>>;

  // NOLINTBEGIN(google-explicit-constructor)
  TemplateValue() = default;
  TemplateValue(bool value) : kind_(Kind::kBool), integer_(value) {}
  TemplateValue(std::integral auto value)
      : kind_(Kind::kInt), integer_(static_cast<int64_t>(value)) {}
  TemplateValue(double value);
  TemplateValue(std::string text);  // It must be UTF-8.
  TemplateValue(std::string_view text) : TemplateValue(std::string(text)) {}
  TemplateValue(const char* text) : TemplateValue(std::string(text)) {}
  TemplateValue(Items items, Kind kind = Kind::kList);
  TemplateValue(
      const Members& members);  // A repeated key keeps its first place and its last value.
  // NOLINTEND(google-explicit-constructor)

  static TemplateValue None();
  static TemplateValue Undefined(const TemplateValue& name);  // The name is for messages.
  static TemplateValue Markup(
      std::string text);  // A string that escapes for HTML what is added to it.
  static TemplateValue PointingTo(void* object, Kind kind);
  static TemplateValue FromJson(const Json& json);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integer() const { return is(Kind::kBool) || is(Kind::kInt); }
  bool is_number() const { return is_integer() || is(Kind::kFloat); }
  bool is_markup() const { return is(Kind::kString) && integer_ != 0; }
  bool has_indices() const { return kind_ >= Kind::kList && kind_ <= Kind::kRange; }
  bool has_length() const;

  // Each of these refuses another kind of value.
  int64_t integer() const;
  double number() const;
  const std::string& text() const;
  const Items& items() const;
  const Members& members() const;

  template <typename T>
  T& object() const {
    return *static_cast<T*>(data_.get());
  }

  // A dict's value for `key`, or null.
  const TemplateValue* Find(const TemplateValue& key) const;

  // What a loop goes through, as a value that has items.
  TemplateValue Iterated() const;

  int64_t Length() const;
  bool IsTrue() const;
  bool IsSameAs(const TemplateValue& other) const;
  bool operator==(const TemplateValue& other) const;

  // Says that `expected`, such as "a string", was needed in this value's place.
  [[noreturn]] void FailExpecting(std::string_view expected) const;

 private:
  void Contain(const TemplateValue& part);

  Kind kind_ = Kind::kUndefined;
  uint8_t depth_ = 0;
  int64_t integer_ = 0;  // Also the bits of a float.
  std::shared_ptr<void> data_;
};

using Namespace = absl::flat_hash_map<std::string, TemplateValue>;

}  // namespace lockstep::jinja
