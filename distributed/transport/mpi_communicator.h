// The communicator on MPI.
#pragma once

#include "distributed/communicator.h"

namespace lockstep::distributed {

// MPI must have started. It counts in 32 bits, so a buffer goes in pieces of `piece` elements.
std::unique_ptr<Communicator> MakeMpiCommunicator(int64_t piece = int64_t{1} << 27);

}  // namespace lockstep::distributed
