// The training loop.
#pragma once

#include "trainer/options.h"

namespace lockstep::trainer {

void Train(Options options);

}  // namespace lockstep::trainer
