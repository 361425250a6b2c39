#include "trainer/tasks/labels/class_names.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "core/error.h"
#include "core/text.h"
#include "data/files/numbers.h"
#include "data/unicode.h"

namespace lockstep::trainer {
namespace {

// "1,234" may be a list of tags, so a comma counts only before a fraction that is zero.
std::optional<WrittenNumber> AsNumber(const std::string& label) {
  const std::optional<WrittenNumber> number =
      ParseNumber(label, label.ends_with(",0") || label.ends_with(",00") ? ',' : '.');
  return number && number->separator == 0 ? number : std::nullopt;
}

}  // namespace

std::optional<double> NumberOfLabel(const std::string& label, Reading reading) {
  if (double value = 0; reading < Reading::kStrict) {
    return absl::SimpleAtod(label, &value) && std::isfinite(value) ? std::optional(value)
                                                                   : std::nullopt;
  }
  const std::optional<WrittenNumber> number = AsNumber(label);
  return number ? std::optional(number->value) : std::nullopt;
}

std::string IdentityOfLabel(const std::string& label, Reading reading) {
  if (reading < Reading::kStrict) return Lowercase(label);
  const std::optional<WrittenNumber> number = AsNumber(label);
  return number ? number->exact : NormalizeUnicode(StripWhitespace(label), "NFC");
}

std::string LikenessOfLabel(const std::string& label, Reading reading) {
  if (reading < Reading::kStrict) return Lowercase(label);
  return Lowercase(IdentityOfLabel(NormalizeUnicode(label, "NFKC"), reading));
}

ClassNames::ClassNames(std::vector<std::string> names, Reading reading)
    : names_(std::move(names)), reading_(reading) {
  for (int id = 0; id < std::ssize(names_); ++id) {
    has_numbers_ = has_numbers_ || NumberOfLabel(names_[id], reading).has_value();
    for (int way = 0; way < kWays; ++way) ids_[way].emplace(Key(way, names_[id]), id);
  }
}

std::string ClassNames::Key(int way, const std::string& label) const {
  if (way == 0 && reading_ >= Reading::kStrict) return label;
  return way == 1 ? IdentityOfLabel(label, reading_) : LikenessOfLabel(label, reading_);
}

std::optional<int> ClassNames::Find(const std::string& label) const {
  for (int way = 0; way < kWays; ++way) {
    const auto [first, end] = ids_[way].equal_range(Key(way, label));
    if (first == end) continue;
    const int last = std::prev(end)->second;
    if (first->second == last || reading_ < Reading::kStrict) return last;
    Fail("the label '", Shortened(label), "' could be the model's class ", first->second, ", '",
         Shortened(names_[first->second]), "', or its class ", last, ", '", Shortened(names_[last]),
         "'; spell it as only one of them is in config.json");
  }
  return std::nullopt;
}

bool ClassNames::HasAll(const std::vector<std::string>& labels) const {
  return std::ranges::all_of(labels, [&](const auto& label) { return Find(label).has_value(); });
}

}  // namespace lockstep::trainer
