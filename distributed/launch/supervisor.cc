#include "distributed/launch/supervisor.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <set>
#include <thread>
#include <utility>

#include "core/error.h"
#include "distributed/health/board.h"
#include "distributed/launch/error_streams.h"
#include "distributed/launch/processes.h"
#include "distributed/launch/stop_signals.h"

namespace lockstep::distributed {
namespace {

constexpr auto kPause = std::chrono::milliseconds(10);
constexpr int kPausesToTidy = 400;  // For the launcher to print the ranks' last words, and end.

volatile std::sig_atomic_t suspends = 0;

template <typename... Parts>
void Say(const Parts&... parts) {
  std::fputs(absl::StrCat(parts..., "\n").c_str(), stderr);
}

// In a group of its own, since mpirun answers Ctrl-C by killing the ranks.
pid_t Start(std::vector<std::string>& command, int errors) {
  Require(access(command[0].c_str(), X_OK) == 0, "cannot run ", command[0], ": ",
          std::strerror(errno));
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  const pid_t child = fork();
  Require(child >= 0, "cannot start a process: ", std::strerror(errno));
  if (child != 0) return child;
  setpgid(0, 0);
  dup2(errors, STDERR_FILENO);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  std::signal(SIGTTOU, SIG_IGN);
  execv(words[0], words.data());
  _exit(127);
}

// Whatever outlives the launcher becomes this process's child.
void KillOrphans() {
  for (std::vector<pid_t> orphans; !(orphans = ChildrenOf(getpid())).empty();) {
    for (const pid_t orphan : orphans) {
      kill(orphan, SIGKILL);
      waitpid(orphan, nullptr, 0);
    }
  }
}

class Attempt {
 public:
  Attempt(std::vector<std::string>& command, const Board& board) : board_(board) {
    board_.ForgetRanks();
    const ErrorStreams errors;
    board_.run().errors = errors.of_ranks();
    const pid_t launcher = Start(command, errors.of_launcher());
    int status = 0;
    for (int tidying = 0; waitpid(launcher, &status, WNOHANG) == 0;
         std::this_thread::sleep_for(kPause)) {
      errors.ShowRanks();
      board_.FindRanks(launcher);
      PassOnSignals();
      if (!ending_) FindFailure();
      if (ending_) Signal(SIGKILL);
      if (ending_ && ++tidying == kPausesToTidy) kill(launcher, SIGKILL);
    }
    if (!ending_) FindFailure();
    if (!ending_ && status != 0)
      Die(absl::StrCat("mpirun ", WIFEXITED(status) ? "failed" : "was killed", " while ",
                       board_.Describe()));
    NameUnseenRank();
    const int signal = WIFEXITED(status) ? WEXITSTATUS(status) - 128 : 0;
    if (signal > 0 && signal < SIGRTMIN) killer_ = signal;
    Signal(SIGKILL);
    KillOrphans();
    errors.ShowRanks();
    // mpirun knows why a rank could not start. Of any later failure, the board says more.
    if (!ending_ || !std::ranges::all_of(board_.ranks(), &Board::Rank::started))
      errors.ShowLauncher();
  }

  int status() const { return status_; }

  // Empty if no rank died unheard.
  std::string Death() const {
    return killer_ == 0 || death_.empty()
               ? death_
               : absl::StrCat(death_, ". The signal was ", killer_, " (", strsignal(killer_), ")",
                              killer_ == SIGKILL
                                  ? ", which a machine that is out of memory also sends"
                                  : "");
  }

 private:
  void Signal(int signal) const {
    for (const Board::Rank& rank : board_.ranks()) {
      if (rank.process != 0) kill(rank.process, signal);
    }
  }

  void PassOnSignals() {
    for (const Board::Rank& rank : board_.ranks()) {
      const pid_t process = rank.joined ? rank.process.load() : 0;
      if (StopSignals::First() != 0 && process != 0 && told_.insert(process).second)
        kill(process, SIGUSR1);
    }
    if (StopSignals::Second() != 0) ending_ = true;
    if (suspends == 0) return;
    suspends = 0;
    Signal(SIGSTOP);
    std::raise(SIGSTOP);
    Signal(SIGCONT);
  }

  void FindFailure() {
    for (const Board::Rank& rank : board_.ranks()) {
      if (!rank.IsGone() || (rank.exited && rank.status == 0)) continue;
      if (!rank.exited) return Die(board_.Describe());
      status_ = rank.status;
      ending_ = true;
      return;
    }
  }

  void Die(std::string how) {
    death_ = std::move(how);
    status_ = 1;
    ending_ = true;
  }

  // mpirun waits a quarter of a second before it kills the others, so the first death is seen
  // alone, unless that rank lived for less than a pause.
  void NameUnseenRank() {
    const auto unseen = [](const Board::Rank& rank) { return rank.process == 0; };
    const std::span<Board::Rank> ranks = board_.ranks();
    if (death_.empty() || ranks.size() == 1 || std::ranges::count_if(ranks, unseen) != 1) return;
    absl::StrAppend(&death_, ". The first to die was rank ",
                    std::ranges::find_if(ranks, unseen) - ranks.begin());
  }

  const Board& board_;
  std::set<pid_t> told_;  // The ranks that have been asked to stop.
  bool ending_ = false;
  int status_ = 0;
  int killer_ = 0;
  std::string death_;
};

}  // namespace

void Supervise(std::vector<std::string> launcher, int ranks, int max_restarts) {
  const Board board(ranks);
  const StopSignals signals(StopSignals::OnSecond::kRecord);
  std::signal(SIGTSTP, [](int) { suspends = 1; });
  std::signal(SIGCHLD, SIG_DFL);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  std::fflush(nullptr);
  for (;;) {
    const Attempt attempt(launcher, board);
    const std::string death = attempt.Death();
    const int signal = StopSignals::First();
    if (StopSignals::Second() != 0 || (signal != 0 && !death.empty())) RaiseUnhandled(signal);
    if (!death.empty()) Say("lockstep: ", death);
    // What fails by itself before it writes anything would fail again.
    const bool worth_another = !death.empty() || board.run().folder != 0;
    if (attempt.status() == 0 || attempt.status() == kInterruptedStatus || signal != 0 ||
        !worth_another || board.run().restarts == max_restarts)
      _exit(attempt.status());
    Say("Restarting the job (", ++board.run().restarts, " of ", max_restarts, ")");
  }
}

}  // namespace lockstep::distributed
