// The process that stays beside a job on one host. It passes on signals, says which rank died, ends
// the others, and may start the job again.
#pragma once

#include <string>
#include <vector>

namespace lockstep::distributed {

// Runs `launcher`, which starts so many ranks, and exits as the job does, with no process left.
[[noreturn]] void Supervise(std::vector<std::string> launcher, int ranks, int max_restarts);

}  // namespace lockstep::distributed
