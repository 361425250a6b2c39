// Results that may go to a terminal, which must show a model's or a file's text and not obey it.
#pragma once

#include <ostream>
#include <string_view>

namespace lockstep::trainer {

bool IsTerminal(const std::ostream& out);

// Writes and flushes. On a terminal, control characters but for line ends and tabs are escaped.
void StreamText(std::string_view text, std::ostream& out);

}  // namespace lockstep::trainer
