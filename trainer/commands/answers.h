// The lines that `predict` writes: for each row its number, its columns and the model's answer.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/files/data_file.h"

namespace lockstep::trainer {

class Answers {
 public:
  using Sink = std::function<void(const std::string& text)>;

  // The rows wait for their answers in `folder`. The lines are a table's if `output_file` has a
  // table's extension, and otherwise JSON.
  Answers(const std::string& folder, const std::string& output_file, bool names_files);

  // Call it for every row in order, and then EndRows. One that is not `answered` gets nulls.
  void AddRow(const DataFile& file, const Row& row, bool answered);
  void EndRows();

  // After EndRows, call it for each answer in order, and then Finish. All answers are objects with
  // the same members.
  void Write(const Json& answer, const Sink& sink);
  void Finish(const Sink& sink) { WriteRows(Json(), sink); }

  // For a message that ends the writing: the file and the row of an answer that is still to come.
  // `index` counts all answers, and `name` is what to call a lone file.
  std::string NameRow(int64_t index, const std::string& name);

 private:
  void Begin(const Json& answer, const Sink& sink);
  void WriteRows(const Json& answer, const Sink& sink);
  std::string Line(const Json& row, const Json& answer) const;

  char delimiter_;  // Zero for JSON.
  bool names_files_;
  std::string rows_path_;
  AtomicFile rows_;
  std::optional<LineReader> waiting_;
  int64_t written_ = 0;  // Answers.

  std::string file_;  // The file of the latest row, and that row's number in it.
  int64_t number_ = 0;

  // The columns of all rows, in the order met. A row may have a name twice, so a key also counts
  // those before.
  std::vector<std::string> columns_;
  std::map<std::pair<std::string, int>, size_t> places_;
  std::vector<std::string> answer_names_;
};

}  // namespace lockstep::trainer
