// Rows of named fields, which DataFile reads from files of all formats.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "io/json.h"

namespace lockstep {

class Row {
 public:
  Row(Json fields, int64_t line) : fields_(std::move(fields)), line_(line) { fields_.AsObject(); }

  // A row with nothing in any of these columns. It only holds a place among the others.
  static Row Blank(const std::vector<std::string>& columns, int64_t line);

  const Json::Object& fields() const { return fields_.AsObject(); }
  int64_t line() const { return line_; }  // Where it begins.
  bool blank() const { return blank_; }

  // The field of that name, or else the one that differs only in case or outer spaces. Null if
  // there is none. A table's cells are strings.
  const Json& Find(std::string_view column) const;

  // Throws, listing the row's columns, if there is none.
  const Json& Get(std::string_view column) const;

  // A string, or a number as it would be written.
  std::string Text(std::string_view column) const;

 private:
  Json fields_;
  int64_t line_;
  bool blank_ = false;
};

struct RowFormat {
  // A table's header has all of these. A line of plain text is a row with the first alone.
  std::vector<std::string> columns;

  // If set, the columns of a table in which no header is found.
  std::vector<std::string> implied_header;

  // Other sets of columns, each of which will do in place of `columns`.
  std::vector<std::vector<std::string>> alternatives;

  // The columns hold lists of words and of their tags, so a CoNLL file will do.
  bool lists_words = false;
};

using RowVisitor = std::function<void(const Row& row)>;

// These go by the extension, before any .gz or .zst.
bool HasFormat(std::string_view path, std::initializer_list<std::string_view> extensions);
bool IsTextFile(std::string_view path);
bool IsParquetFile(std::string_view path);
bool IsJsonFile(std::string_view path);  // Or JSON Lines.

// The file `pattern`, or the files that it matches as a glob, sorted. Throws if there are none.
std::vector<std::string> MatchFiles(const std::string& pattern);

// Equal but for case and outer spaces.
bool SameName(std::string_view a, std::string_view b);

}  // namespace lockstep
