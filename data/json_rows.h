// The rows of a .json file: a list of objects, objects one after another, or an object whose one
// list of objects holds them.
#pragma once

#include "data/rows.h"

namespace lockstep {

void ReadJsonRows(const std::string& path, const RowFormat& format, const RowVisitor& visit);

}  // namespace lockstep
