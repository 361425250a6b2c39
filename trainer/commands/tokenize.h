// The `tokenize` command.
#pragma once

#include <ostream>

#include "trainer/config/options.h"

namespace lockstep::trainer {

// Writes each example of --train_file and then of --validation_file, in the files' order: a JSON
// line, or for a terminal its text with the counted tokens marked.
void Tokenize(Options options, std::ostream& out);

}  // namespace lockstep::trainer
