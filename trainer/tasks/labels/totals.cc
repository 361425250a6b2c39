#include "trainer/tasks/labels/totals.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/strip.h"
#include "data/unicode.h"

namespace lockstep::trainer {

bool SaysTotal(const Row& row) {
  constexpr std::string_view kWords[] = {"total", "totals", "grand total", "sum",
                                         "summe", "gesamt", "totale",      "totaal",
                                         "итого", "合计",   "总计",        "合計"};
  return std::ranges::any_of(row.fields(), [&](const std::pair<std::string, Json>& field) {
    if (!field.second.Is<std::string>() || field.second.AsString().size() > 32) return false;
    const std::string word = Lowercase(StripWhitespace(field.second.AsString()));
    return std::ranges::count(kWords, absl::StripSuffix(word, ":")) != 0;
  });
}

void TotalsCheck::Add(const Row& row, double label) {
  Require(rows_ < 2 || std::abs(label - sum_) > 1e-4 * std::abs(sum_) || !SaysTotal(row),
          "the row holds the total of those above it, and is no example; remove it");
  sum_ += label;
  ++rows_;
}

}  // namespace lockstep::trainer
