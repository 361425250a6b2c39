#include "data/files/rows.h"

#include <glob.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "core/text.h"
#include "data/files/byte_stream.h"
#include "data/unicode.h"
#include "io/file.h"

namespace lockstep {

bool SameName(std::string_view a, std::string_view b) {
  return Lowercase(StripWhitespace(a)) == Lowercase(StripWhitespace(b));
}

Row Row::Blank(const std::vector<std::string>& columns, int64_t line) {
  Json::Object fields;
  for (const std::string& column : columns) fields.emplace_back(column, "");
  Row row(std::move(fields), line);
  row.blank_ = true;
  return row;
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

bool HasFormat(std::string_view path, std::initializer_list<std::string_view> extensions) {
  return std::ranges::any_of(extensions,
                             std::bind_front(absl::EndsWithIgnoreCase, UnpackedName(path)));
}

bool IsTextFile(std::string_view path) { return HasFormat(path, {".txt", ".md"}); }
bool IsJsonFile(std::string_view path) { return HasFormat(path, {".json", ".jsonl", ".ndjson"}); }
bool IsParquetFile(std::string_view path) { return HasFormat(path, {".parquet", ".pq"}); }

std::vector<std::string> MatchFiles(const std::string& pattern) {
  if (IsFile(pattern)) return {pattern};
  if (IsFolder(pattern)) {
    const bool has_parquet = std::ranges::any_of(ListFolder(pattern), IsParquetFile);
    Fail(pattern, " is a folder; name a file, or a glob such as '",
         JoinPath(pattern, has_parquet ? "*.parquet" : "*.txt"), "'",
         IsFile(JoinPath(pattern, "dataset_info.json"))
             ? ". Arrow files are not read; save the data set with to_parquet"
             : "");
  }
  glob_t matches{};
  glob(pattern.c_str(), GLOB_NOSORT, nullptr, &matches);
  std::vector<std::string> paths(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  globfree(&matches);
  std::erase_if(paths, IsFolder);
  Require(!paths.empty(), ErrorKind::kNotFound, "there is no file ", pattern);
  std::ranges::sort(paths);
  return paths;
}

}  // namespace lockstep
