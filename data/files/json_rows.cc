#include "data/files/json_rows.h"

#include <algorithm>

#include "data/unicode.h"

namespace lockstep {
namespace {

bool IsListOfObjects(const Json& value) {
  return value.Is<Json::Array>() && !value.AsArray().empty() &&
         value.AsArray()[0].Is<Json::Object>();
}

bool HasMember(const Json& object, const std::string& name) {
  return std::ranges::any_of(object.AsObject(),
                             [&](const auto& member) { return SameName(member.first, name); });
}

// A row's "messages" are a list of objects, and so are those of a wrapper that gives its rows that
// name. The objects' own members tell the two apart.
bool IsAlternativeRow(const Json& object, const RowFormat& format) {
  const auto is_usual = [&](const Json& row) {
    return row.Has("input_ids") || HasMember(row, format.columns.at(0));
  };
  const auto is_alternative = [&](const Json& row) {
    return std::ranges::any_of(format.alternatives,
                               [&](const auto& columns) { return HasMember(row, columns.at(0)); });
  };
  const auto holds_rows = [&](const auto& member) {
    return IsListOfObjects(member.second) &&
           (is_usual(member.second.AsArray()[0]) || is_alternative(member.second.AsArray()[0]));
  };
  return is_alternative(object) && std::ranges::none_of(object.AsObject(), holds_rows);
}

// The rows inside a wrapper such as {"data": [...]}, or null if `object` is a row itself.
const Json::Array* Unwrap(const Json& object, const RowFormat& format) {
  if (IsAlternativeRow(object, format)) return nullptr;
  const Json::Array* rows = nullptr;
  for (const auto& [name, value] : object.AsObject()) {
    if (name == "input_ids" || SameName(name, format.columns.at(0))) return nullptr;
    if (!IsListOfObjects(value)) continue;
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

void ReadJsonRows(const DataFile& file, const RowFormat& format, const RowSink& sink) {
  int64_t first_line = 1;  // Of the object being read.
  const auto visit_object = [&](const std::string& text) {
    Json object = Json::Parse(text);
    const Json::Array* rows = Unwrap(object, format);
    if (rows == nullptr) return sink.row(Row(std::move(object), first_line));
    for (const Json& row : *rows) {
      WithContext(absl::StrCat("item ", &row - rows->data() + 1),
                  [&] { sink.row(Row(row, first_line)); });
    }
  };
  LineReader reader = file.Lines();
  ObjectScanner scanner;
  for (std::string line; reader.Next(line);) {
    line += '\n';
    try {
      for (const char c : line) {
        if (scanner.text.empty()) first_line = reader.number();
        if (scanner.Take(c)) visit_object(std::exchange(scanner.text, ""));
      }
    } catch (const Error& error) {
      Fail(error.kind(), Location(file.path(), first_line), ": ", error.what());
    }
  }
  Require(scanner.finished(), Location(file.path(), first_line),
          ": the JSON is not closed; the file may be truncated");
}

void ReadJsonLines(const DataFile& file, const RowSink& sink) {
  LineReader reader = file.Lines();
  for (std::string line; reader.Next(line);) {
    if (StripWhitespace(line).empty()) {
      sink.skipped(reader.number(), kSkippedAsBlank);
    } else {
      WithContext(Location(file.path(), reader.number()), [&] {
        Require(!StripWhitespace(line).starts_with('['),
                "expected an object on each line; if the file is one list of rows, end its name in "
                ".json");
        sink.row(Row(Json::Parse(line), reader.number()));
      });
    }
  }
}

}  // namespace lockstep
