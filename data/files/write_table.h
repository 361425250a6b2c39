// Writes CSV and TSV for people to open in a spreadsheet.
#pragma once

#include <string>

#include "io/json.h"

namespace lockstep {

// One record, with its line end. Null is an empty cell, and a list is its JSON. Text that a
// spreadsheet would run as a formula gets an apostrophe before it.
std::string TableLine(const Json::Array& cells, char delimiter);

}  // namespace lockstep
