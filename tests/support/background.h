// A command that runs beside a test, and the processes that it starts.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <thread>

#include "absl/strings/match.h"
#include "tests/support/run.h"

namespace lockstep {

// False if `holds` does not come true in so many seconds.
inline bool Within(double seconds, const std::function<bool()>& holds) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  while (!holds()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

class Background {
 public:
  template <typename... Parts>
  explicit Background(const Parts&... parts) {
    static int count = 0;
    log_ = ScratchPath(absl::StrCat("background", ++count));
    mark_ = "LOCKSTEP_TEST_JOB=" + log_;
    const std::string line =
        absl::StrCat("exec env ", mark_, " LOCKSTEP_CACHE=", ScratchPath("cache"), " ", parts...,
                     " >", log_, " 2>&1");
    process_ = fork();
    if (process_ == 0) _exit(execl("/bin/sh", "sh", "-c", line.c_str(), nullptr));
  }
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;

  ~Background() {
    for (const pid_t process : Processes()) kill(process, SIGKILL);
    if (!Ended()) waitpid(process_, nullptr, 0);
  }

  void Signal(int signal) const { kill(process_, signal); }

  // False if there is no such rank, yet or any more.
  bool SignalRank(int64_t rank, int signal) const {
    const std::vector<pid_t> found = Processes(absl::StrCat("OMPI_COMM_WORLD_RANK=", rank));
    return !found.empty() && kill(found[0], signal) == 0;
  }

  bool Ended() {
    if (int status = 0; status_ < 0 && waitpid(process_, &status, WNOHANG) > 0)
      status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    return status_ >= 0;
  }

  // As a shell gives it, or -1 if the command is still running.
  int Status(double seconds = 120) {
    Within(seconds, [&] { return Ended(); });
    return status_;
  }

  std::string Log() const { return IsFile(log_) ? ReadFile(log_) : ""; }

  bool Says(const std::string& text) {
    Within(120, [&] { return Ended() || absl::StrContains(Log(), text); });
    return absl::StrContains(Log(), text);
  }

  // The living ones of this command that have `variable` in their environment.
  std::vector<pid_t> Processes(const std::string& variable = "") const {
    std::vector<pid_t> found;
    for (const std::string& name : ListFolder("/proc")) {
      std::ifstream file("/proc/" + name + "/environ");
      int matches = variable.empty();
      for (std::string entry; std::getline(file, entry, '\0');)
        matches += entry == mark_ || (!entry.empty() && entry == variable);
      if (matches == 2) found.push_back(std::stoi(name));
    }
    return found;
  }

 private:
  std::string log_;
  std::string mark_;
  pid_t process_;
  int status_ = -1;
};

}  // namespace lockstep
