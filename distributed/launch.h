// Starts several ranks of this program on this host.
#pragma once

namespace lockstep::distributed {

// Points Open MPI at the files beside its library, so that a moved installation works.
void FindMpiFiles();

// Replaces this process with the mpirun of the MPI library that it links, which starts this command
// line so many times. Throws if it cannot.
[[noreturn]] void LaunchRanks(int ranks);

// This rank's share of the cores that it may run on, and at least one. All ranks call it.
int ShareOfCores();

}  // namespace lockstep::distributed
