#include "distributed/mpi_world.h"

#include <unistd.h>

#include <chrono>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "core/error.h"
#include "core/status.h"
#include "distributed/health/board.h"
#include "distributed/health/heartbeat.h"
#include "distributed/launch/launch.h"
#include "distributed/launch/stuck_launcher.h"
#include "distributed/transport/mpi_calls.h"
#include "distributed/transport/mpi_communicator.h"
#include "glog/logging.h"

namespace lockstep::distributed {
namespace {

bool StartedByLauncher() {
  if (std::getenv("PMIX_RANK") || std::getenv("OMPI_COMM_WORLD_SIZE")) return true;
  // Each task would otherwise train alone, and write over the others.
  for (const char* name : {"SLURM_STEP_NUM_TASKS", "PMI_SIZE"}) {
    const char* tasks = std::getenv(name);
    Require(tasks == nullptr || std::string_view(tasks) == "1", name,
            " says that there are several tasks, "
            "but they have no PMIx; use `srun --mpi=pmix`, or Open MPI's mpirun");
  }
  return false;
}

// MPI_Finalize waits for all ranks, and those of a failed job may never come. mpirun ends a job
// when a rank fails, and srun needs an abort, which can overtake the rank's last message.
void End(int status, void* argument) {
  std::fflush(nullptr);
  std::unique_ptr<Heartbeat> heartbeat(static_cast<Heartbeat*>(argument));
  const absl::Status met =
      status == 0 ? CatchErrors([&] { heartbeat->AwaitOthers(); }) : absl::OkStatus();
  heartbeat = nullptr;
  if (!met.ok()) {
    std::fputs(absl::StrCat("lockstep: ", met.message(), "\n").c_str(), stderr);
    status = 1;
  }
  Board::RecordExit(status);
  if (status == 0) {
    CatchErrors([] { CallBlocking("ending MPI", MPI_Finalize); }).IgnoreError();
  } else if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr) {
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    MPI_Abort(MPI_COMM_WORLD, status);
  } else {
    EndLauncherIfStuck();
  }
  if (!met.ok()) std::_Exit(status);
}

Communicator* Start() {
  int started = 0;
  MPI_Initialized(&started);  // A user's program may use MPI itself.
  if (started == 0) {
    if (!StartedByLauncher()) return nullptr;
    FindMpiFiles();
    // For asynchronous collectives Open MPI would choose chains of 8 KiB messages, or one tree.
    setenv("OMPI_MCA_coll_libnbc_iallreduce_algorithm", "rabenseifner", 0);
    setenv("OMPI_MCA_coll_libnbc_ireduce_algorithm", "binomial", 0);
    setenv("OMPI_MCA_coll_libnbc_ibcast_algorithm", "binomial", 0);
    int level = 0;
    Board::Join();
    CallBlocking("starting MPI",
                 [&] { return MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level); });
    Board::RecordStart();
    on_exit(End, new Heartbeat);
  }
  Communicator* world = MakeMpiCommunicator().release();
  char host[HOST_NAME_MAX + 1] = {};
  gethostname(host, HOST_NAME_MAX);
  VLOG(1) << "joined " << world->size() << " ranks, as process " << getpid() << " on " << host;
  return world;
}

}  // namespace

Communicator* MpiWorld() {
  static Communicator* const world = Start();
  return world;
}

}  // namespace lockstep::distributed
