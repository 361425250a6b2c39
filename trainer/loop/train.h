// The training loop.
#pragma once

#include "trainer/config/options.h"
#include "trainer/spec.h"

namespace lockstep::trainer {

struct Outcome {
  Metrics metrics;
  std::string interruption;  // What to tell the user, if a signal ended the run early.
};

// Runs the `train` command. Gives the last step's metrics, and the last evaluation's.
Outcome Train(Options options);

}  // namespace lockstep::trainer
