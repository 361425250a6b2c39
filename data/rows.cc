#include "data/rows.h"

#include <glob.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "core/text.h"
#include "data/json_rows.h"
#include "data/line_reader.h"
#include "data/table.h"
#include "data/unicode.h"

namespace lockstep {
namespace {

void ReadLines(const std::string& path, const RowVisitor& visit,
               const std::function<Json(const std::string&)>& parse) {
  LineReader reader(path);
  for (std::string line; reader.Next(line);) {
    if (StripWhitespace(line).empty()) continue;
    WithContext(Location(path, reader.number()), [&] { visit(Row(parse(line))); });
  }
}

}  // namespace

bool SameName(std::string_view a, std::string_view b) {
  return Lowercase(StripWhitespace(a)) == Lowercase(StripWhitespace(b));
}

const Json& Row::Find(std::string_view column) const {
  const Json::Object& fields = fields_.AsObject();
  const bool exact = fields_.Has(column);
  const auto matches = [&](const auto& field) {
    return exact ? field.first == column : SameName(field.first, column);
  };
  const auto found = std::ranges::find_if(fields, matches);
  if (found == fields.end()) return fields_[column];
  Require(std::none_of(found + 1, fields.end(), matches), "two columns are named '", column, "'");
  return found->second;
}

const Json& Row::Get(std::string_view column) const {
  if (const Json& field = Find(column); !field.is_null()) return field;
  Require(!fields_.Has(column), "'", column, "' is null");
  const auto name = [](std::string* out, const auto& field) { *out += Shortened(field.first); };
  Fail("the row has no '", column,
       "'; its columns are: ", absl::StrJoin(fields_.AsObject(), ", ", name));
}

std::string Row::Text(std::string_view column) const {
  const Json& field = Get(column);
  if (field.is_number()) return field.ToString();
  return WithContext(column, [&] { return field.AsString(); });
}

bool IsTextFile(std::string_view path) {
  return absl::EndsWithIgnoreCase(path, ".txt") || absl::EndsWithIgnoreCase(path, ".md");
}

void ReadRows(const std::string& path, const RowFormat& format, const RowVisitor& visit) {
  const auto is = [&](std::string_view extension) {
    return absl::EndsWithIgnoreCase(path, extension);
  };
  if (is(".jsonl") || is(".ndjson")) return ReadLines(path, visit, Json::Parse);
  if (is(".json")) return ReadJsonRows(path, format, visit);
  if (is(".csv") || is(".tsv")) return ReadTable(path, is(".tsv") ? '\t' : ',', format, visit);
  Require(IsTextFile(path), path,
          ": the name must end in .txt, .md, .jsonl, .json, .csv or .tsv, to give the format");
  // A spreadsheet saves a table as "Unicode text", with this extension.
  if (format.columns.size() > 1) return ReadTable(path, '\t', format, visit);
  ReadLines(path, visit,
            [&](const std::string& line) { return Json::Object{{format.columns.at(0), line}}; });
}

std::vector<std::string> MatchFiles(const std::string& pattern) {
  if (IsFile(pattern)) return {pattern};
  Require(!IsFolder(pattern), pattern, " is a folder; name a file, or a glob such as '",
          JoinPath(pattern, "*.txt"), "'");
  glob_t matches{};
  glob(pattern.c_str(), GLOB_NOSORT, nullptr, &matches);
  std::vector<std::string> paths(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  globfree(&matches);
  std::erase_if(paths, IsFolder);
  Require(!paths.empty(), "there is no file ", pattern);
  std::ranges::sort(paths);
  return paths;
}

}  // namespace lockstep
