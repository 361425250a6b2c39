#include "ops/state/split_weights.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

namespace lockstep {

std::string BlockOf(const std::string& weight) {
  for (const std::string_view part : absl::StrSplit(weight, '.', absl::SkipEmpty())) {
    if (std::ranges::all_of(part, absl::ascii_isdigit)) return {weight.data(), part.end()};
  }
  return weight;
}

}  // namespace lockstep
