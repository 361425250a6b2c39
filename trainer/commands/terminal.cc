#include "trainer/commands/terminal.h"

#include <unistd.h>

#include <iostream>

#include "core/text.h"

namespace lockstep::trainer {

bool IsTerminal(const std::ostream& out) {
  return &out == &std::cout && isatty(STDOUT_FILENO) != 0;
}

void StreamText(std::string_view text, std::ostream& out) {
  if (!IsTerminal(out)) {
    out << text << std::flush;
    return;
  }
  for (size_t end = 0; (end = text.find_first_of("\n\t")) != std::string_view::npos;
       text.remove_prefix(end + 1))
    out << Printable(text.substr(0, end)) << text[end];
  out << Printable(text) << std::flush;
}

}  // namespace lockstep::trainer
