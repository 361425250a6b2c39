// Numbers as people and spreadsheets write them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

struct WrittenNumber {
  double value;
  std::string exact;  // Equal for equal values, however many digits they have.
  bool whole;
  char separator = 0;  // Between its thousands, if anything is.
};

// `mark` is the decimal mark: a point or a comma. The other one, a space or an apostrophe may
// separate thousands. Unset for any other text, and for a number that no double holds.
std::optional<WrittenNumber> ParseNumber(std::string_view text, char mark);

}  // namespace lockstep
