#include "distributed/transport/mpi_calls.h"

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <future>
#include <thread>

#include "core/error.h"
#include "distributed/health/activity.h"
#include "distributed/health/board.h"
#include "distributed/launch/stuck_launcher.h"

namespace lockstep::distributed {
namespace {

constexpr double kGraceSeconds = 5;  // MPI takes some to start, however short the timeout is.

void ExitUnless(const std::future<void>& returned, const std::string& what) {
  // In steps, so that time for which the job was suspended does not count.
  for (int seconds = 0; seconds < Timeout() + kGraceSeconds; ++seconds) {
    if (returned.wait_for(std::chrono::seconds(1)) == std::future_status::ready) return;
  }
  const Board* board = Board::OfRank();
  std::fputs(
      absl::StrCat("lockstep: timed out ", what, ": ",
                   board ? board->Describe() : "another rank is stopped, dead or cut off", "\n")
          .c_str(),
      stderr);
  Board::RecordExit(1);
  EndLauncherIfStuck();
  _exit(1);
}

}  // namespace

std::mutex& MpiMutex() {
  static std::mutex mutex;
  return mutex;
}

void CheckMpi(int status) {
  if (status == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(status, text, &length);
  const std::optional<Overview> heard = LatestOverview();
  Fail(ErrorKind::kUnavailable, "MPI failed: ", std::string_view(text, length),
       heard ? "; just before, " : "", heard ? heard->text : "");
}

void CallBlocking(const std::string& what, const std::function<int()>& call) {
  SetActivity(what, true);
  std::promise<void> returned;
  const std::jthread guard(ExitUnless, returned.get_future(), what);
  const std::scoped_lock lock(MpiMutex());
  const int status = call();
  returned.set_value();
  SetActivity(what, false);
  CheckMpi(status);
}

void MeetRanks(MPI_Comm comm, const Awaited& awaited) {
  MPI_Request request = MPI_REQUEST_NULL;
  const auto all_came = [&] {
    const std::scoped_lock lock(MpiMutex());
    if (request == MPI_REQUEST_NULL) CheckMpi(MPI_Ibarrier(comm, &request));
    int done = 0;
    CheckMpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
    return done != 0;
  };
  WaitUntil(all_came, awaited);
}

}  // namespace lockstep::distributed
