// A JSON value whose accessors throw a readable Error. Objects keep their order.
//
// nlohmann's library parses the text, but its tree is not used: the one that keeps the order of
// keys takes quadratic time on a vocabulary, and its header would slow the build of most files.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "core/error.h"

namespace lockstep {

class Json {
 public:
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;

  static constexpr int kMaxDepth = 64;

  // NOLINTBEGIN(google-explicit-constructor)
  Json() = default;
  Json(bool value) : value_(value) {}
  Json(std::integral auto value) : value_(static_cast<int64_t>(value)) {}
  Json(double value) : value_(value) {}
  Json(std::string value) : value_(std::move(value)) {}
  Json(std::string_view value) : value_(std::string(value)) {}
  Json(const char* value) : value_(std::string(value)) {}
  Json(Array value) : value_(std::move(value)) {}
  Json(Object value) : value_(std::move(value)) {}
  // NOLINTEND(google-explicit-constructor)

  static Json Parse(std::string_view text);
  static Json ParseFile(const std::string& path);

  // On one line, or indented with a final newline. A number that is not finite becomes null.
  std::string ToString() const;
  std::string ToPrettyString() const;

  bool is_null() const { return Is<std::monostate>(); }
  bool is_number() const { return Is<int64_t>() || Is<double>(); }

  template <typename T>
  bool Is() const {
    return std::holds_alternative<T>(value_);
  }

  bool AsBool() const { return As<bool>("true or false"); }
  int64_t AsInt() const;  // Takes 3.0 too.
  double AsDouble() const;
  const std::string& AsString() const { return As<std::string>("a string"); }
  const Array& AsArray() const { return As<Array>("a list"); }
  const Object& AsObject() const { return As<Object>("an object"); }

  // A member of an object, or null. A null value has no members.
  const Json& operator[](std::string_view key) const;
  bool Has(std::string_view key) const;

  // A member, or `fallback` where that is missing or null. An error names the key.
  bool Bool(std::string_view key, bool fallback) const {
    return Member(key, fallback, &Json::AsBool);
  }
  int64_t Int(std::string_view key, int64_t fallback) const {
    return Member(key, fallback, &Json::AsInt);
  }
  double Double(std::string_view key, double fallback) const {
    return Member(key, fallback, &Json::AsDouble);
  }
  std::string String(std::string_view key, const std::string& fallback) const {
    return Member(key, fallback, &Json::AsString);
  }

  // These turn null into an object or a list.
  void Set(std::string_view key, Json value);
  void Append(Json value);

  void Erase(std::string_view key);

  bool operator==(const Json& other) const;

 private:
  friend class JsonBuilder;

  template <typename T>
  const T& As(std::string_view expected) const {
    if (!Is<T>()) FailExpecting(expected);
    return std::get<T>(value_);
  }

  template <typename T, typename Getter>
  T Member(std::string_view key, const T& fallback, Getter get) const {
    const Json& member = (*this)[key];
    if (member.is_null()) return fallback;
    return WithContext(absl::StrCat("\"", key, "\""), [&]() -> T { return (member.*get)(); });
  }

  [[noreturn]] void FailExpecting(std::string_view expected) const;
  void Print(int depth, std::string& out) const;  // A negative depth means one line.

  std::variant<std::monostate, bool, int64_t, double, std::string, Array, Object> value_;
};

}  // namespace lockstep
