// What the precision flags ask for.
#pragma once

#include "amp/autocast.h"
#include "trainer/options.h"

namespace lockstep::trainer {

amp::AutocastOptions AutocastOf(const Options& options);

// As in "bf16 O2".
std::string PrecisionName(const Options& options);

}  // namespace lockstep::trainer
