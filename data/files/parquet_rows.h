// The rows of a Parquet file.
#pragma once

#include "data/files/data_file.h"
#include "data/files/row_sink.h"

namespace lockstep {

// A row's line is its number, from 1. A column for which the `datasets` library has recorded the
// names of its classes gives those in place of their ids, and null for -1. `class_names` gets them.
void ReadParquet(const std::string& path, const RowSink& sink, ClassNamesByColumn& class_names);

}  // namespace lockstep
