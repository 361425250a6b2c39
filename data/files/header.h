// Finds a table's header and its delimiter.
#pragma once

#include <optional>

#include "data/files/cells.h"
#include "data/files/data_file.h"

namespace lockstep {

struct TableLayout {
  char delimiter;
  Cells header;
  int64_t header_line = 0;  // Zero if the names are not from the file.
  bool header_quoted = false;
  bool spaced = false;  // A space follows each delimiter.
};

// `delimiter` is tried first. Unset for a text file whose lines are the rows. A text file is
// a table if the column to read is among the dialect's known ones. A line that could as well be
// data is no header, and a table that has none throws.
std::optional<TableLayout> FindLayout(const DataFile& file, char delimiter,
                                      const RowFormat& format);

// For a text file in which no header was found: true if its first line is `column` or has a tab, or
// if most of its first lines have the same number of cells.
bool LooksLikeTable(const DataFile& file, const std::string& column);

}  // namespace lockstep
