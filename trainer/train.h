// The training loop.
#pragma once

#include "trainer/options.h"
#include "trainer/spec.h"

namespace lockstep::trainer {

// Gives the last step's metrics, and the last evaluation's.
Metrics Train(Options options);

}  // namespace lockstep::trainer
