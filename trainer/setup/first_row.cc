#include "trainer/setup/first_row.h"

#include <algorithm>

#include "core/status.h"
#include "trainer/config/flag_table.h"
#include "trainer/config/flags.h"
#include "trainer/setup/read_files.h"
#include "trainer/tasks/task.h"

namespace lockstep::trainer {

const std::string& MainFiles(const Options& options) {
  if (options.command == kPredict) return options.data.test_file;
  return options.data.train_file.empty() ? options.data.validation_file : options.data.train_file;
}

std::optional<Row> FirstRow(const Options& options, const std::vector<std::string>& columns) {
  std::optional<Row> first;
  CatchErrors([&] {
    DataFile(MatchFiles(MainFiles(options))[0], DialectOf(options))
        .ReadRows({columns}, [&](const Row& row) {
          const auto is_there = [&](const std::string& name) { return !row.Find(name).is_null(); };
          if (IsTokenized(row) || std::ranges::all_of(columns, is_there)) first = row;
          Fail("one row is enough");
        });
  }).IgnoreError();
  return first;
}

std::optional<Row> FirstRowNaming(const Options& options, const std::string& column) {
  Options named = options;
  SetFlag(named, "text_column", column);
  const std::optional<Row> row = FirstRow(named, {column});
  return row && !row->Find(column).is_null() ? row : std::nullopt;
}

std::string FirstColumnOf(const Row& row, std::string_view names) {
  for (const std::string_view name : WordsIn(names)) {
    for (const auto& [column, value] : row.fields()) {
      if (SameName(column, name)) return std::string(name);
    }
  }
  return "";
}

}  // namespace lockstep::trainer
