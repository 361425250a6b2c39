// The training loop.
#pragma once

#include "trainer/options.h"

namespace lockstep::trainer {

void Train(const Options& options);

}  // namespace lockstep::trainer
