// The one function of the Parquet reader, which is a shared library of its own.
//
// Apache Arrow brings dozens of libraries, which would slow every start. So the reader is stored
// inside the program, and loaded when a Parquet file is first read. It can use only what Lockstep's
// headers define inline.
#pragma once

#include <functional>
#include <string>

#include "io/json.h"

namespace lockstep {

struct ParquetListener {
  // Comes first. `features` is the JSON in which the `datasets` library describes the columns, or
  // is empty.
  std::function<void(const std::string& features)> begin;

  // `bytes` is about the size of the row's values.
  std::function<void(Json::Object row, int64_t bytes)> row;
};

// Throws Error, without the file's name.
extern "C" void LockstepReadParquet(const std::string& path, const ParquetListener& listener);

// In the program: the reader's bytes, and the name of Apache's library that they need.
extern const std::string_view kStoredParquetReader;
extern const char* const kParquetLibrary;

}  // namespace lockstep
