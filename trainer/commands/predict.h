// The `predict` command.
#pragma once

#include <ostream>

#include "trainer/config/options.h"

namespace lockstep::trainer {

// Writes a line for each row of --test_file, of standard input or of --prompt: to --output_file, or
// else to `out`.
void Predict(Options options, std::ostream& out);

// --do_predict: the same, with the model that the `training` run has saved.
void PredictAfter(const Options& training, std::ostream& out);

// True if the command is `predict` and its rows come from standard input.
bool PredictsStandardInput(const Options& options);

}  // namespace lockstep::trainer
