// Lists in a table's cells.
#pragma once

#include <optional>

#include "io/json.h"

namespace lockstep {

// The items of a field that is a list, or whose text is a list of strings or numbers as JSON,
// Python or NumPy write it: ["a", "b"], ['a', 'b'], ['a' 'b'], or a tuple or a set. Unset for any
// other field.
std::optional<Json::Array> ListIn(const Json& field);

}  // namespace lockstep
