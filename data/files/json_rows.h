// The rows of JSON files.
#pragma once

#include "data/files/data_file.h"
#include "data/files/row_sink.h"

namespace lockstep {

// A list of objects, objects one after another, or an object whose one list of objects holds them.
void ReadJsonRows(const DataFile& file, const RowFormat& format, const RowSink& sink);

// An object on each line.
void ReadJsonLines(const DataFile& file, const RowSink& sink);

}  // namespace lockstep
