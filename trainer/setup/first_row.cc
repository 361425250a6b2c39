#include "trainer/setup/first_row.h"

#include <algorithm>

#include "core/status.h"
#include "trainer/setup/read_files.h"

namespace lockstep::trainer {

std::optional<Row> FirstRow(const Options& options, const std::vector<std::string>& columns) {
  const std::string& files = options.command == kTrain  ? options.data.train_file
                             : options.command == kEval ? options.data.validation_file
                                                        : options.data.test_file;
  std::optional<Row> first;
  CatchErrors([&] {
    DataFile(MatchFiles(files)[0], DialectOf(options)).ReadRows({columns}, [&](const Row& row) {
      const auto is_there = [&](const std::string& name) { return !row.Find(name).is_null(); };
      if (IsTokenized(row) || std::ranges::all_of(columns, is_there)) first = row;
      Fail("one row is enough");
    });
  }).IgnoreError();
  return first;
}

bool IsTokenized(const Row& row) { return !row.Find("input_ids").is_null(); }

}  // namespace lockstep::trainer
