// What the code that calls MPI shares.
#pragma once

#include <mpi.h>

#include <functional>
#include <mutex>
#include <string>

#include "distributed/health/waiting.h"

namespace lockstep::distributed {

// Held around every call, since the heartbeat has a thread of its own.
std::mutex& MpiMutex();

// Throws for a failure.
void CheckMpi(int status);

// For a call that cannot be polled. If it outlasts the timeout by some seconds, the process says
// so and exits.
void CallBlocking(const std::string& what, const std::function<int()>& call);

// Waits until all ranks of `comm` have come, so that those which do not can be named.
void MeetRanks(MPI_Comm comm, const Awaited& awaited);

}  // namespace lockstep::distributed
