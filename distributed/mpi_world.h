// The processes that mpirun or srun started.
#pragma once

namespace lockstep::distributed {

class Communicator;

// Starts MPI at the first call, and ends it with the process. A process that exits with a failure
// ends the whole job. Null, with no start-up, for a process that no launcher started.
//
// A program that calls MPI itself must start it first. It then has no heartbeat, so a timeout names
// fewer ranks.
Communicator* MpiWorld();

}  // namespace lockstep::distributed
