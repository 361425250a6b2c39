// The rows of a CSV or TSV file.
#pragma once

#include "data/rows.h"

namespace lockstep {

// `delimiter` is tried first; the header decides.
void ReadTable(const std::string& path, char delimiter, const RowFormat& format,
               const RowVisitor& visit);

}  // namespace lockstep
