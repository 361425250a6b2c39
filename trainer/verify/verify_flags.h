// The options of the two runs that `verify` compares.
#pragma once

#include "trainer/config/options.h"

namespace lockstep::trainer {

// Turns off all that would write a file or restart the job, and adds a note that names the flags
// which have no effect. The options are settled.
void KeepOnlyTraining(Options& options);

// The same job in eager mode, with nothing that saves memory or time. Its `ranks` are the job's
// tensor and context ranks, or if it has another count of those, only tensor ranks.
Options ReferenceOptions(Options options, int64_t ranks);

}  // namespace lockstep::trainer
