// The `verify` command: a few steps of a job in its layout, held against a plain eager run.
#pragma once

#include <ostream>

#include "distributed/communicator.h"
#include "trainer/config/options.h"

namespace lockstep::trainer {

// All ranks of `world`, which may be null, call it with no mesh. If the runs differ, it reports
// that to `out`, and throws on every rank.
void Verify(Options options, distributed::Communicator* world, std::ostream& out);

}  // namespace lockstep::trainer
