// Memory that a supervisor shares with the ranks that it starts. It outlasts them, so it tells what
// a dead rank was doing, and a restarted job how far it came.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <span>
#include <string>

#include "distributed/health/activity.h"

namespace lockstep::distributed {

class Board {
 public:
  struct Rank {
    bool IsGone() const;

    std::atomic<pid_t> process;  // Zero until it has been found, or has joined.
    std::atomic<bool> joined;
    std::atomic<bool> started;  // MPI has started in it.
    std::atomic<bool> exited;   // It ended by itself, and was not killed.
    std::atomic<int> status;
    Activity activity;
  };

  struct Run {
    std::atomic<uint64_t> folder;  // A hash of the output folder, once the run writes to it.
    std::atomic<int64_t> saved_step;
    std::atomic<int> restarts;
    std::atomic<int> errors;  // The supervisor's descriptor that becomes a rank's standard error.
  };

  // For the supervisor. Processes that it starts later inherit the way to it.
  explicit Board(int ranks);

  // For a rank. These do nothing, or give null, without a supervisor.
  static void Join();
  static const Board* OfRank();
  static void RecordStart();
  static void RecordExit(int status);

  Run& run() const { return *run_; }
  std::span<Rank> ranks() const { return ranks_; }

  void ForgetRanks() const;

  // Enters the ranks among `launcher`'s children, so that one that dies before it joins is known.
  void FindRanks(pid_t launcher) const;

  // What each rank is doing, and which are dead or stopped.
  std::string Describe() const;

 private:
  Board() = default;

  void Map(int descriptor);

  Run* run_ = nullptr;
  std::span<Rank> ranks_;
};

}  // namespace lockstep::distributed
