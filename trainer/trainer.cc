#include "trainer/trainer.h"

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <sstream>
#include <thread>

#include "core/status.h"
#include "core/text.h"
#include "distributed/communicator.h"
#include "distributed/launch/stop_signals.h"
#include "distributed/mpi_world.h"
#include "io/debug_log.h"
#include "trainer/commands/commands.h"

namespace lockstep {
namespace {

// The first rank to exit ends the job. Later ranks wait their turn, so that a failure that all of
// them meet is told once.
void Report(const absl::Status& status) {
  const auto world = CatchErrors(distributed::MpiWorld);
  const int rank = world.ok() && *world ? (*world)->rank() : 0;
  if (rank > 0)
    std::this_thread::sleep_for(std::chrono::milliseconds(2000 + 250 * std::min(rank, 32)));
  const std::string message = absl::StrCat(rank > 0 ? absl::StrCat("rank ", rank, ": ") : "",
                                           PrintableMessage(status.message()), "\n");
  // The Python package needs the failure's kind, which an exit status does not tell.
  if (const char* path = std::getenv("LOCKSTEP_ERROR_FILE")) {
    if (std::ofstream(path, std::ios::app)
        << absl::StrCat(status.raw_code(), " ", message) << std::flush)
      return;
  }
  std::cerr << "lockstep: " + message;
}

}  // namespace

absl::StatusOr<Metrics> Trainer::Train(std::vector<std::string> flags) const {
  flags.insert(flags.begin(), "train");
  return trainer::RunCommand(flags, std::cout, spec_);
}

absl::StatusOr<Metrics> Trainer::Evaluate(std::vector<std::string> flags) const {
  flags.insert(flags.begin(), "eval");
  std::ostringstream unheard;
  return trainer::RunCommand(flags, unheard, spec_);
}

int Trainer::Main(int argc, char** argv) const try {
  // `bazel run` starts a program in a folder of its own. Relative paths mean the user's.
  if (const char* folder = std::getenv("BUILD_WORKING_DIRECTORY"); folder && chdir(folder) != 0) {
    std::cerr << "lockstep: cannot enter " << Printable(folder) << '\n';
    return 1;
  }
  // A write past a limit on file size then fails with a message, as one to a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
  absl::Status status = CatchErrors(StartDebugLog);
  if (status.ok()) status = trainer::RunCommand({argv + 1, argv + argc}, std::cout, spec_).status();
  if (!status.ok()) Report(status);
  if (absl::IsCancelled(status)) return distributed::kInterruptedStatus;
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "lockstep: internal error: " << PrintableMessage(error.what()) << '\n';
  return 1;
}

}  // namespace lockstep
