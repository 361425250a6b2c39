// Gives a variable a value until the end of a scope.
#pragma once

#include <type_traits>
#include <utility>

namespace lockstep {

template <typename T>
class [[nodiscard]] ScopedValue {
 public:
  ScopedValue(T& variable, std::type_identity_t<T> value)
      : variable_(variable), previous_(std::exchange(variable, std::move(value))) {}
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;
  ~ScopedValue() { variable_ = std::move(previous_); }

 private:
  T& variable_;
  T previous_;
};

}  // namespace lockstep
