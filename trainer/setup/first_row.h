// A look at the data before a task reads them, to see which columns they have.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/files/rows.h"
#include "trainer/config/options.h"

namespace lockstep::trainer {

// The first row of the command's main file, if it has all of `columns` or is already tokenized.
// Never throws: a fault of the file is told when the task reads it.
std::optional<Row> FirstRow(const Options& options, const std::vector<std::string>& columns);

// True if the row has "input_ids".
bool IsTokenized(const Row& row);

}  // namespace lockstep::trainer
