// Splits a record of a table into its cells.
#pragma once

#include <string>
#include <vector>

#include "data/files/line_reader.h"

namespace lockstep {

using Cells = std::vector<std::string>;

// What a file's quotes suggest about the program that wrote it.
struct QuoteEvidence {
  bool quoted = false;    // A cell is in quotes.
  bool needless = false;  // One is, though nothing in it calls for them.
  bool bare = false;      // A cell that is not in quotes holds one.
};

// With CSV's quoting. An open quote takes more lines from `more`, unless that is null. If `spaced`,
// a space after a delimiter belongs to it.
Cells SplitQuoted(std::string line, char delimiter, LineReader* more, QuoteEvidence& evidence,
                  bool spaced = false);

bool IsBlank(const std::string& cell);

}  // namespace lockstep
