#include "data/json_rows.h"

#include <algorithm>

#include "data/line_reader.h"

namespace lockstep {
namespace {

// The rows inside a wrapper such as {"data": [...]}, or null if `object` is a row itself.
const Json::Array* Unwrap(const Json& object, const RowFormat& format) {
  const Json::Array* rows = nullptr;
  for (const auto& [name, value] : object.AsObject()) {
    if (name == "input_ids" || SameName(name, format.columns.at(0))) return nullptr;
    if (!value.Is<Json::Array>() || value.AsArray().empty() ||
        !value.AsArray()[0].Is<Json::Object>())
      continue;
    Require(rows == nullptr, "the object has several lists that could hold the rows; keep one");
    rows = &value.AsArray();
  }
  return rows;
}

// Finds where each outermost object ends, so that a long list is never held whole.
class ObjectScanner {
 public:
  // Returns true if `c` ends an object.
  bool Take(char c) {
    if (depth_ == 0 && c != '{') {
      TakeBetween(c);
      return false;
    }
    text += c;
    if (in_string_) {
      in_string_ = escaped_ || c != '"';
      escaped_ = !escaped_ && c == '\\';
      return false;
    }
    in_string_ = c == '"';
    depth_ += (c == '{') - (c == '}');
    return depth_ == 0;
  }

  bool finished() const { return depth_ == 0 && !in_list_; }

  std::string text;

 private:
  void TakeBetween(char c) {
    if (c == ' ' || c == '\t' || c == '\n' || (c == ',' && in_list_)) return;
    Require(c == (in_list_ ? ']' : '['), "expected a JSON object for each row");
    in_list_ = !in_list_;
  }

  int64_t depth_ = 0;
  bool in_list_ = false;
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace

void ReadJsonRows(const std::string& path, const RowFormat& format, const RowVisitor& visit) {
  const auto visit_object = [&](const std::string& text) {
    Json object = Json::Parse(text);
    const Json::Array* rows = Unwrap(object, format);
    if (rows == nullptr) return visit(Row(std::move(object)));
    for (const Json& row : *rows) {
      WithContext(absl::StrCat("item ", &row - rows->data() + 1), [&] { visit(Row(row)); });
    }
  };
  LineReader reader(path);
  ObjectScanner scanner;
  int64_t first_line = 1;  // Of the object being read.
  for (std::string line; reader.Next(line);) {
    line += '\n';
    try {
      for (const char c : line) {
        if (scanner.text.empty()) first_line = reader.number();
        if (scanner.Take(c)) visit_object(std::exchange(scanner.text, ""));
      }
    } catch (const Error& error) {
      Fail(Location(path, first_line), ": ", error.what());
    }
  }
  Require(scanner.finished(), Location(path, first_line),
          ": the JSON is not closed; the file may be truncated");
}

}  // namespace lockstep
