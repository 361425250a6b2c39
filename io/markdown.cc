#include "io/markdown.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/text.h"

namespace lockstep {

std::string MarkdownText(std::string_view text) {
  std::string escaped;
  for (const char c : Printable(text)) {
    if (std::string_view("\\`*[]<>|&~").find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

std::string MarkdownTable(TextRows rows) {
  const auto characters = [](const std::string& cell) -> size_t {
    return std::ranges::count_if(cell, [](char c) { return (c & 0xc0) != 0x80; });
  };
  std::vector<size_t> widths(rows.at(0).size(), 3);
  for (std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = MarkdownText(row[i]);
      widths.at(i) = std::max(widths[i], characters(row[i]));
    }
  }
  std::vector<std::string>& rule = *rows.emplace(rows.begin() + 1);
  for (const size_t width : widths) rule.emplace_back(width, '-');
  std::string table;
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      absl::StrAppend(&table, "| ", row[i], std::string(widths[i] - characters(row[i]) + 1, ' '));
    table += "|\n";
  }
  return table;
}

}  // namespace lockstep
