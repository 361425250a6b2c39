// The named constants of one use of an op.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "core/shape.h"

namespace lockstep {

class Attrs {
 public:
  // A flag is an integer. Lengths are Shapes, since they may be named.
  using Value = std::variant<int64_t, double, std::string, Shape>;
  using Entry = std::pair<std::string, Value>;

  Attrs() = default;
  Attrs(std::initializer_list<Entry> entries) : entries_(entries) {}

  // Each throws if the attribute is missing or of another kind.
  int64_t Int(std::string_view name) const;
  bool Flag(std::string_view name) const { return Int(name) != 0; }
  double Float(std::string_view name) const;
  const std::string& String(std::string_view name) const;
  const Shape& Dims(std::string_view name) const;
  const Dim& Length(std::string_view name) const;  // A Shape of one.

  // The attribute "axis", counted from the front.
  int Axis(int rank) const;

  const Value* Find(std::string_view name) const;
  void Set(std::string_view name, Value value);

  // With every named length replaced by its value.
  Attrs Resolve(const DimValues& values) const;

  const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::vector<Entry> entries_;
};

}  // namespace lockstep
