// Starts several ranks of this program on this host.
#pragma once

namespace lockstep::distributed {

// Points Open MPI at the files beside its library, so that a moved installation works.
void FindMpiFiles();

// Has the mpirun of the MPI library that this program links start its command line so many times,
// and becomes their supervisor. Throws if it cannot.
[[noreturn]] void LaunchRanks(int ranks, int max_restarts = 0);

// This rank's share of the cores that it may run on, and at least one. All ranks call it.
int ShareOfCores();

}  // namespace lockstep::distributed
