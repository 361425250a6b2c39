// The `chat` command.
#pragma once

#include <ostream>

#include "trainer/config/options.h"

namespace lockstep::trainer {

// Takes each line of standard input as the user's next turn, and streams the answer to `out`.
void Chat(const Options& options, std::ostream& out);

}  // namespace lockstep::trainer
