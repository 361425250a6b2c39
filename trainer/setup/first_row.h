// A look at the data before a task reads them, to see which columns they have.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/files/rows.h"
#include "trainer/config/options.h"

namespace lockstep::trainer {

// The file or glob that says most about the command's data.
const std::string& MainFiles(const Options& options);

// The first row of those, if it has all of `columns` or is already tokenized.
// Never throws: a fault of the file is told when the task reads it.
std::optional<Row> FirstRow(const Options& options, const std::vector<std::string>& columns);

// The same, if a header or the row itself names `column`. Lines of plain text will not do.
std::optional<Row> FirstRowNaming(const Options& options, const std::string& column);

// The first of `names`, which are words between spaces, that is a column of the row. Else empty.
std::string FirstColumnOf(const Row& row, std::string_view names);

}  // namespace lockstep::trainer
