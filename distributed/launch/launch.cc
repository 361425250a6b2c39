#include "distributed/launch/launch.h"

#include <dlfcn.h>
#include <mpi.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "absl/strings/str_split.h"
#include "core/error.h"
#include "distributed/host.h"
#include "distributed/launch/supervisor.h"

namespace lockstep::distributed {
namespace {

// Another installation's mpirun, which PATH may hold, need not understand this library.
std::filesystem::path MpiPrefix() {
  Dl_info library{};
  Require(dladdr(reinterpret_cast<void*>(&MPI_Init), &library) != 0, "cannot find the MPI library");
  return std::filesystem::canonical(library.dli_fname).parent_path().parent_path();
}

cpu_set_t OwnCores() {
  cpu_set_t cores{};
  if (sched_getaffinity(0, sizeof(cores), &cores) != 0) CPU_SET(0, &cores);
  return cores;
}

}  // namespace

void FindMpiFiles() {
  for (const char* name : {"OPAL_PREFIX", "PRTE_PREFIX", "PMIX_PREFIX"})
    setenv(name, MpiPrefix().c_str(), 1);
}

void LaunchRanks(int ranks, int max_restarts) {
  FindMpiFiles();
  std::vector<std::string> command =
      absl::StrSplit(absl::StrCat("mpirun --allow-run-as-root "
                                  "--stdin none --bind-to none --map-by :OVERSUBSCRIBE "
                                  "--mca pml ob1 --mca btl self,sm --host localhost:",
                                  ranks, " -n ", ranks),
                     ' ');
  command[0] = MpiPrefix() / "bin/mpirun";
  command.push_back(std::filesystem::read_symlink("/proc/self/exe"));
  std::ifstream line("/proc/self/cmdline");
  std::string argument;
  std::getline(line, argument, '\0');
  while (std::getline(line, argument, '\0')) {
    // To mpirun, a lone colon begins another program.
    if (argument == ":") {
      command.back() += "=:";
    } else {
      command.push_back(argument);
    }
  }
  setenv("HOME", std::filesystem::temp_directory_path().c_str(), 0);
  // mpirun is told of a slot for each rank, so MPI would spin in its blocking calls however few the
  // cores are.
  if (const cpu_set_t cores = OwnCores(); ranks > CPU_COUNT(&cores))
    setenv("OMPI_MCA_mpi_yield_when_idle", "1", 0);
  Supervise(std::move(command), ranks, max_restarts);
}

int ShareOfCores() {
  const cpu_set_t cores = OwnCores();
  char host[256] = {};
  gethostname(host, sizeof(host) - 1);
  const std::string place =
      host + std::string(reinterpret_cast<const char*>(&cores), sizeof(cores));
  const auto sharing =
      static_cast<int>(std::ranges::count(GatherText(place, "dividing the cores"), place));
  return std::max(1, CPU_COUNT(&cores) / sharing);
}

}  // namespace lockstep::distributed
