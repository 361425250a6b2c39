// Starts several ranks of this program on this host.
#pragma once

#include <string>
#include <vector>

namespace lockstep::distributed {

// Replaces this process with the mpirun of the MPI library that it links. Throws if it cannot.
[[noreturn]] void LaunchRanks(int ranks, const std::vector<std::string>& arguments);

// This rank's share of the cores that it may run on, and at least one. All ranks call it.
int ShareOfCores();

}  // namespace lockstep::distributed
