// One of a user's data files. Every command reads through this, so all see the same rows, and it
// keeps what the user should hear of: the lines that were skipped, or read in an unobvious way.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "data/files/line_reader.h"
#include "data/files/rows.h"
#include "data/reading.h"

namespace lockstep {

// What the flags say about how a file is written.
struct Dialect {
  std::string encoding;
  std::vector<std::string> column_names;   // Of a table that has no header.
  std::vector<std::string> known_columns;  // They help to tell a header, even if none is read.
  Reading reading = Reading::kLatest;
};

// In the order of their ids.
using ClassNamesByColumn = std::map<std::string, std::vector<std::string>>;

class DataFile {
 public:
  // Gets each row, blank ones too, and the visitor to pass it to.
  using Filter = std::function<void(DataFile& file, const Row& row, const RowVisitor& visit)>;

  // Without a filter, blank rows are passed over.
  explicit DataFile(std::string path, Dialect dialect = {}, Filter filter = {});

  const std::string& path() const { return path_; }
  const Dialect& dialect() const { return dialect_; }
  bool strict() const { return dialect_.reading >= Reading::kStrict; }

  // For a language model, it is one text and has no rows.
  bool IsRunningText() const { return IsTextFile(path_) && dialect_.column_names.empty(); }

  LineReader Lines() const { return LineReader(path_, dialect_.encoding); }

  // The extension gives the format. One row is held at a time. Any Error, the visitor's too, gets
  // the file and line.
  void ReadRows(const RowFormat& format, const RowVisitor& visit);

  // Of the table that was read. Zero for any other file.
  char delimiter() const { return delimiter_; }

  // Those that the file which was read records, as a Parquet file may.
  const ClassNamesByColumn& class_names() const { return class_names_; }

  // `what` is the same for all lines of its kind, as in "skipped as blank". The count of a few
  // lines is told only `with_count`.
  void Report(int64_t line, std::string_view what, bool with_count = false);

  // For what holds of the file and not of certain lines. It is told once.
  void Remark(std::string_view what);

  int64_t reported_lines() const { return reported_lines_; }

  // As in "skipped as blank: lines 3, 9".
  std::vector<std::string> Reports() const;

 private:
  struct Reported {
    std::string what;
    bool with_count;
    std::vector<int64_t> first_lines;
    int64_t count = 0;
  };

  std::string path_;
  Dialect dialect_;
  Filter filter_;
  char delimiter_ = 0;
  ClassNamesByColumn class_names_;
  std::vector<std::string> remarks_;
  std::vector<Reported> reported_;
  int64_t reported_lines_ = 0;
};

inline constexpr std::string_view kSkippedAsBlank = "skipped as blank";

}  // namespace lockstep
