// Where the reader of a format sends what it finds.
#pragma once

#include "data/files/rows.h"

namespace lockstep {

struct RowSink {
  RowVisitor row;

  // A line that is a row with nothing in it, unless only such lines follow.
  std::function<void(int64_t line)> blank_row;

  // A line that is no row.
  std::function<void(int64_t line, std::string_view what)> skipped;
};

}  // namespace lockstep
