#include "ops/core/attrs.h"

#include "core/error.h"

namespace lockstep {
namespace {

template <typename T>
const T& Get(const Attrs& attrs, std::string_view name) {
  const T* value = std::get_if<T>(attrs.Find(name));
  Require(value != nullptr, "the attribute '", name, "' is missing or of the wrong kind");
  return *value;
}

}  // namespace

int64_t Attrs::Int(std::string_view name) const { return Get<int64_t>(*this, name); }
double Attrs::Float(std::string_view name) const { return Get<double>(*this, name); }
const std::string& Attrs::String(std::string_view name) const {
  return Get<std::string>(*this, name);
}
const Shape& Attrs::Dims(std::string_view name) const { return Get<Shape>(*this, name); }

const Dim& Attrs::Length(std::string_view name) const {
  Require(Dims(name).size() == 1, "the attribute '", name, "' must hold one length");
  return Dims(name)[0];
}

int Attrs::Axis(int rank) const {
  const int64_t axis = Int("axis");
  Require(axis >= -rank && axis < rank, "there is no axis ", axis);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

const Attrs::Value* Attrs::Find(std::string_view name) const {
  for (const auto& [key, value] : entries_) {
    if (key == name) return &value;
  }
  return nullptr;
}

void Attrs::Set(std::string_view name, Value value) {
  for (auto& [key, old] : entries_) {
    if (key == name) {
      old = std::move(value);
      return;
    }
  }
  entries_.emplace_back(name, std::move(value));
}

Attrs Attrs::Resolve(const DimValues& values) const {
  Attrs resolved = *this;
  for (auto& [key, value] : resolved.entries_) {
    if (auto* dims = std::get_if<Shape>(&value)) {
      for (Dim& dim : *dims) dim = dim.Evaluate(values);
    }
  }
  return resolved;
}

}  // namespace lockstep
