// The length of an axis: a number, or a polynomial in named lengths such as `batch*seq`.
//
// Tracing works on named lengths, so one program serves every batch and sequence length.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

using DimValues = std::map<std::string, int64_t, std::less<>>;

class Dim {
 public:
  Dim(int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor)

  // A length that is known only when a program runs. `name` is an identifier.
  static Dim Named(std::string_view name);

  // Reads what ToString writes.
  static Dim Parse(std::string_view text);

  bool is_constant() const { return terms_ == nullptr; }

  // Throws for a named length.
  int64_t value() const { return is_constant() ? constant_ : FailNotConstant(); }

  // The name, if this is nothing but one named length.
  std::optional<std::string> name() const;

  // Throws if `values` lacks a name that is used.
  int64_t Evaluate(const DimValues& values) const;

  // Set if `divisor` is a single product that divides every term.
  std::optional<Dim> DivideExactly(const Dim& divisor) const;

  std::string ToString() const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

  // True if equal for every value of the names.
  friend bool operator==(const Dim& a, const Dim& b) {
    return a.is_constant() || b.is_constant() ? a.terms_ == b.terms_ && a.constant_ == b.constant_
                                              : *a.terms_ == *b.terms_;
  }

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const Dim& dim) {
    sink.Append(dim.ToString());
  }

 private:
  // The coefficient of each product of names. A product is sorted, and no coefficient is zero.
  using Terms = std::map<std::vector<std::string>, int64_t>;

  static Dim FromTerms(Terms terms);
  Terms terms() const;
  [[noreturn]] int64_t FailNotConstant() const;

  int64_t constant_ = 0;
  std::shared_ptr<const Terms> terms_;
};

}  // namespace lockstep
