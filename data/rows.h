// Rows of named fields, from text, JSON Lines, JSON, CSV and TSV files. One row is held at a time.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "io/json.h"

namespace lockstep {

class Row {
 public:
  explicit Row(Json fields) : fields_(std::move(fields)) { fields_.AsObject(); }

  // The field of that name, or else the one that differs only in case or outer spaces. Null if
  // there is none. A table's cells are strings.
  const Json& Find(std::string_view column) const;

  // Throws, listing the row's columns, if there is none.
  const Json& Get(std::string_view column) const;

  // A string, or a number as it would be written.
  std::string Text(std::string_view column) const;

 private:
  Json fields_;
};

struct RowFormat {
  // A table's header is its first line that has all of these. A line of a text file is a row with
  // the first alone.
  std::vector<std::string> columns;

  // If set, the columns of a table in which no header is found.
  std::vector<std::string> implied_header;
};

using RowVisitor = std::function<void(const Row& row)>;

// The file's extension gives its format. Empty rows are skipped. Any Error, the visitor's too, gets
// the file and line.
void ReadRows(const std::string& path, const RowFormat& format, const RowVisitor& visit);

bool IsTextFile(std::string_view path);

// The file `pattern`, or the files that it matches as a glob, sorted. Throws if there are none.
std::vector<std::string> MatchFiles(const std::string& pattern);

// Equal but for case and outer spaces.
bool SameName(std::string_view a, std::string_view b);

}  // namespace lockstep
