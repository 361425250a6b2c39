// The rows of a CSV or TSV file.
#pragma once

#include "data/files/header.h"
#include "data/files/row_sink.h"

namespace lockstep {

void ReadTable(const DataFile& file, const TableLayout& layout, const RowSink& sink);

}  // namespace lockstep
