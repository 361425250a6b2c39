// Finds a task's columns under the names that well-known data sets give them.
#pragma once

#include <string>
#include <string_view>

#include "trainer/config/options.h"

namespace lockstep::trainer {

// The usual names of a column of classes or scores, of words, and of their tags.
inline constexpr char kLabelColumns[] = "label labels score";
inline constexpr char kWordColumns[] = "tokens words";
inline constexpr char kTagColumns[] = "ner_tags tags labels label";

// Sets each column that no flag gives, if the data lack its present name and have a usual one.
// Returns those flags as one would write them. With `keeps_count`, a single text does not become a
// pair.
std::string TakeUsualColumns(Options& options, std::string_view task, bool keeps_count);

}  // namespace lockstep::trainer
