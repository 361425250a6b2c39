// Which class a label names. The model's names and the data's labels are matched alike, and each
// keeps its own spelling.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/reading.h"

namespace lockstep::trainer {

// The label's value, if it is a number.
std::optional<double> NumberOfLabel(const std::string& label, Reading reading);

// A key that is equal for all spellings of one label: a number by its value, and an accent however
// it is encoded.
std::string IdentityOfLabel(const std::string& label, Reading reading);

// A looser key, which is also equal where only the case or the letters' form differs, as for "m²"
// and "M2".
std::string LikenessOfLabel(const std::string& label, Reading reading);

class ClassNames {
 public:
  ClassNames() = default;
  ClassNames(std::vector<std::string> names, Reading reading);

  const std::vector<std::string>& names() const { return names_; }
  bool has_numbers() const { return has_numbers_; }

  // The class with that spelling, else with that identity, else with that likeness. Throws if
  // there are two.
  std::optional<int> Find(const std::string& label) const;

  bool HasAll(const std::vector<std::string>& labels) const;

 private:
  static constexpr int kWays = 3;

  std::string Key(int way, const std::string& label) const;

  std::vector<std::string> names_;
  Reading reading_ = Reading::kLatest;
  bool has_numbers_ = false;
  std::multimap<std::string, int> ids_[kWays];
};

}  // namespace lockstep::trainer
