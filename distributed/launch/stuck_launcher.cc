#include "distributed/launch/stuck_launcher.h"

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "distributed/health/board.h"
#include "distributed/launch/processes.h"

namespace lockstep::distributed {
namespace {

constexpr int kPatienceMilliseconds = 4000;

// The nearest ancestor that is Open MPI's, or 0.
pid_t FindLauncher() {
  for (pid_t process = getppid(); process > 1;) {
    std::ifstream status(absl::StrCat("/proc/", process, "/status"));
    std::string key;
    std::string name;
    status >> key >> name;
    if (name == "prterun" || name == "prted") return process;
    while (status >> key && key != "PPid:") continue;
    if (!(status >> process)) break;
  }
  return 0;
}

// Unlike a process's number, it never comes to mean another. Negative if there is no such process.
int HandleOf(pid_t process) { return static_cast<int>(syscall(SYS_pidfd_open, process, 0)); }

// In a fork of a process with threads, so it makes only system calls.
[[noreturn]] void Watch(std::vector<pid_t>& processes) {
  setsid();
  // The launcher waits for a rank's pipes to close.
  if (syscall(SYS_close_range, 0, std::numeric_limits<unsigned>::max(), 0) != 0) {
    for (int64_t file = sysconf(_SC_OPEN_MAX); file-- > 0;) close(static_cast<int>(file));
  }
  for (int& process : processes) process = HandleOf(process);
  pollfd ended{.fd = processes[0], .events = POLLIN};
  if (ended.fd >= 0 && poll(&ended, 1, kPatienceMilliseconds) == 0) {
    for (const int handle : processes) syscall(SYS_pidfd_send_signal, handle, SIGKILL, nullptr, 0);
  }
  _exit(0);
}

}  // namespace

void EndLauncherIfStuck() {
  const char* job = std::getenv("PMIX_NAMESPACE");
  // A supervisor sees to this itself.
  if (job == nullptr || !absl::StartsWith(job, "prterun-") || Board::OfRank() != nullptr) return;
  const pid_t launcher = FindLauncher();
  if (launcher == 0) return;
  std::vector<pid_t> processes = {launcher};
  for (const pid_t child : ChildrenOf(launcher)) processes.push_back(child);
  if (fork() == 0) Watch(processes);
}

}  // namespace lockstep::distributed
