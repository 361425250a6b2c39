// Markdown that also reads well in a terminal.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

using TextRows = std::vector<std::vector<std::string>>;

// A user's text, which then makes no markup, link or line break.
std::string MarkdownText(std::string_view text);

// The first row is the header. Columns are lined up, and each cell goes through MarkdownText.
std::string MarkdownTable(TextRows rows);

}  // namespace lockstep
