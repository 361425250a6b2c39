#include "trainer/commands/answers.h"

#include <set>

#include "absl/strings/match.h"
#include "core/text.h"
#include "data/files/write_table.h"
#include "data/unicode.h"

namespace lockstep::trainer {
namespace {

char DelimiterOf(const std::string& path) {
  if (absl::EndsWithIgnoreCase(path, ".csv")) return ',';
  return absl::EndsWithIgnoreCase(path, ".tsv") ? '\t' : 0;
}

}  // namespace

Answers::Answers(const std::string& folder, const std::string& output_file, bool names_files)
    : delimiter_(DelimiterOf(output_file)),
      names_files_(names_files),
      rows_path_(JoinPath(folder, "rows")),
      rows_(rows_path_) {}

void Answers::AddRow(const DataFile& file, const Row& row, bool answered) {
  if (std::exchange(file_, file.path()) != file.path()) number_ = 0;
  Json::Array places;
  Json::Array values;
  std::map<std::string, int> earlier;
  for (const auto& [written, value] : row.fields()) {
    std::string name(StripWhitespace(written));
    const int repeats = earlier[name]++;
    if (name.empty() && value == Json("")) continue;  // What a delimiter at a line's end leaves.
    const auto [place, is_new] = places_.try_emplace({name, repeats}, columns_.size());
    if (is_new) columns_.push_back(name.empty() ? "unnamed" : name);
    places.emplace_back(place->second);
    values.push_back(value);
  }
  const Json kept = Json::Object{{"row", ++number_},
                                 {"file", names_files_ ? file_ : ""},
                                 {"answered", answered},
                                 {"places", std::move(places)},
                                 {"values", std::move(values)}};
  rows_.Write(kept.ToString() + "\n");
}

void Answers::EndRows() {
  rows_.Commit();
  waiting_.emplace(rows_path_);
}

// The answer's members keep their names, so an input column of the same name gives way.
void Answers::Begin(const Json& answer, const Sink& sink) {
  Json::Array header = {"row"};
  if (names_files_) header.emplace_back("file");
  std::set<std::string> taken;
  for (const Json& name : header) taken.insert(name.AsString());
  for (const auto& [name, value] : answer.AsObject()) {
    Require(taken.insert(Lowercase(name)).second, "the model's output '", name,
            "' has a name that is taken");
    answer_names_.push_back(name);
  }
  for (std::string& name : columns_) {
    while (!taken.insert(Lowercase(name)).second) name.insert(0, "input_");
    header.emplace_back(name);
  }
  header.insert(header.end(), answer_names_.begin(), answer_names_.end());
  if (delimiter_ != 0) sink(TableLine(header, delimiter_));
}

void Answers::Write(const Json& answer, const Sink& sink) {
  if (answer_names_.empty()) Begin(answer, sink);
  WriteRows(answer, sink);
  ++written_;
}

std::string Answers::NameRow(int64_t index, const std::string& name) {
  for (std::string line; waiting_->Next(line);) {
    const Json row = Json::Parse(line);
    if (row["answered"].AsBool() && written_++ == index)
      return absl::StrCat(names_files_ ? row["file"].AsString() : name, ", row ",
                          row["row"].AsInt());
  }
  return name;
}

// Up to the next row that has an answer.
void Answers::WriteRows(const Json& answer, const Sink& sink) {
  for (std::string line; waiting_->Next(line);) {
    const Json row = Json::Parse(line);
    if (row["answered"].AsBool()) return sink(Line(row, answer));
    sink(Line(row, Json()));
  }
}

std::string Answers::Line(const Json& row, const Json& answer) const {
  Json::Object fields = {{"row", row["row"]}};
  if (names_files_) fields.emplace_back("file", row["file"]);
  // In a table, a row also has cells for the columns that only other rows have.
  const size_t first = fields.size();
  if (delimiter_ != 0) fields.resize(first + columns_.size());
  const Json::Array& values = row["values"].AsArray();
  for (size_t i = 0; i < values.size(); ++i) {
    const int64_t place = row["places"].AsArray()[i].AsInt();
    if (delimiter_ != 0) {
      fields[first + place].second = values[i];
    } else {
      fields.emplace_back(columns_[place], values[i]);
    }
  }
  for (const std::string& name : answer_names_) fields.emplace_back(name, answer[name]);
  if (delimiter_ == 0) return Printable(Json(std::move(fields)).ToString()) + "\n";
  Json::Array cells;
  for (auto& [name, value] : fields) cells.push_back(std::move(value));
  return TableLine(cells, delimiter_);
}

}  // namespace lockstep::trainer
