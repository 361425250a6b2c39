#include "core/dim.h"

#include <algorithm>
#include <iterator>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/error.h"

namespace lockstep {
namespace {

int64_t CheckedAdd(int64_t a, int64_t b) {
  int64_t sum = 0;
  Require(!__builtin_add_overflow(a, b, &sum), "a length overflows 64 bits");
  return sum;
}

int64_t CheckedMultiply(int64_t a, int64_t b) {
  int64_t product = 0;
  Require(!__builtin_mul_overflow(a, b, &product), "a length overflows 64 bits");
  return product;
}

// "tokens/4" is a quarter of the named length, rounded up, and may be divided again.
int64_t ValueOfName(std::string_view name, const DimValues& values) {
  const size_t slash = name.rfind('/');
  if (int64_t parts = 0; slash != name.npos && absl::SimpleAtoi(name.substr(slash + 1), &parts))
    return CheckedAdd(ValueOfName(name.substr(0, slash), values), parts - 1) / parts;
  const auto found = values.find(name);
  Require(found != values.end(), "no input gives the length '", name, "'");
  return found->second;
}

}  // namespace

Dim Dim::Named(std::string_view name) {
  const auto is_word = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  Require(!name.empty() && !absl::ascii_isdigit(name[0]) && std::ranges::all_of(name, is_word), "'",
          name, "' cannot name a dimension: use letters, digits and underscores");
  return FromTerms({{{std::string(name)}, 1}});
}

Dim Dim::Parse(std::string_view text) {
  const auto named = [](std::string_view factor) {
    const std::vector<std::string_view> words = absl::StrSplit(factor, '/');
    std::string name = Named(words[0]).ToString();
    for (const std::string_view word : std::views::drop(words, 1)) {
      int parts = 0;
      Require(words.size() <= 4 && absl::SimpleAtoi(word, &parts) && parts > 0, "'", factor,
              "' is no share of a length");
      absl::StrAppend(&name, "/", parts);
    }
    return FromTerms({{{name}, 1}});
  };
  Dim sum;
  do {
    Dim product = text.starts_with('-') ? -1 : 1;
    if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
    const std::string_view term = text.substr(0, text.find_first_of("+-"));
    for (const std::string_view factor : absl::StrSplit(term, '*')) {
      int64_t number = 0;
      product = product * (absl::SimpleAtoi(factor, &number) ? Dim(number) : named(factor));
    }
    sum = sum + product;
    text.remove_prefix(term.size());
  } while (!text.empty());
  return sum;
}

Dim Dim::FromTerms(Terms terms) {
  std::erase_if(terms, [](const auto& term) { return term.second == 0; });
  if (terms.empty()) return 0;
  if (terms.size() == 1 && terms.begin()->first.empty()) return terms.begin()->second;
  Dim dim;
  dim.terms_ = std::make_shared<const Terms>(std::move(terms));
  return dim;
}

Dim::Terms Dim::terms() const { return is_constant() ? Terms{{{}, constant_}} : *terms_; }

int64_t Dim::FailNotConstant() const {
  Fail("the length '", ToString(), "' has no value while tracing; compute with the Dim itself");
}

std::optional<std::string> Dim::name() const {
  if (is_constant() || terms_->size() != 1) return std::nullopt;
  const auto& [names, coefficient] = *terms_->begin();
  if (names.size() != 1 || coefficient != 1 || absl::StrContains(names[0], '/'))
    return std::nullopt;
  return names[0];
}

int64_t Dim::Evaluate(const DimValues& values) const {
  if (is_constant()) return constant_;
  int64_t sum = 0;
  for (const auto& [names, coefficient] : *terms_) {
    int64_t product = coefficient;
    for (const std::string& name : names)
      product = CheckedMultiply(product, ValueOfName(name, values));
    sum = CheckedAdd(sum, product);
  }
  return sum;
}

std::optional<Dim> Dim::DivideExactly(const Dim& divisor) const {
  const Terms divisors = divisor.terms();
  if (divisor == 0) return std::nullopt;
  if (divisor == *this) return 1;
  if (divisors.size() != 1) return std::nullopt;
  const auto& [divisor_names, divisor_coefficient] = *divisors.begin();
  Terms quotient;
  for (const auto& [names, coefficient] : terms()) {
    if (coefficient % divisor_coefficient != 0 || !std::ranges::includes(names, divisor_names)) {
      return std::nullopt;
    }
    std::vector<std::string> rest;
    std::ranges::set_difference(names, divisor_names, std::back_inserter(rest));
    quotient[rest] = coefficient / divisor_coefficient;
  }
  return FromTerms(std::move(quotient));
}

std::string Dim::ToString() const {
  if (is_constant()) return absl::StrCat(constant_);
  std::string text;
  for (const auto& [names, coefficient] : std::views::reverse(*terms_)) {
    if (coefficient > 0 && !text.empty()) text += '+';
    if (names.empty() || (coefficient != 1 && coefficient != -1)) {
      absl::StrAppend(&text, coefficient, names.empty() ? "" : "*");
    } else if (coefficient == -1) {
      text += '-';
    }
    text += absl::StrJoin(names, "*");
  }
  return text;
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return CheckedAdd(a.constant_, b.constant_);
  Dim::Terms sum = a.terms();
  for (const auto& [names, coefficient] : b.terms()) {
    sum[names] = CheckedAdd(sum[names], coefficient);
  }
  return Dim::FromTerms(std::move(sum));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return CheckedMultiply(a.constant_, b.constant_);
  Dim::Terms product;
  for (const auto& [a_names, a_coefficient] : a.terms()) {
    for (const auto& [b_names, b_coefficient] : b.terms()) {
      std::vector<std::string> names;
      std::ranges::merge(a_names, b_names, std::back_inserter(names));
      product[names] = CheckedAdd(product[names], CheckedMultiply(a_coefficient, b_coefficient));
    }
  }
  return Dim::FromTerms(std::move(product));
}

}  // namespace lockstep
