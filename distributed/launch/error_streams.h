// Keeps the ranks' standard error apart from mpirun's, whose report of a failed job may blame the
// ranks that the supervisor itself has killed.
#pragma once

namespace lockstep::distributed {

class ErrorStreams {
 public:
  ErrorStreams();
  ErrorStreams(const ErrorStreams&) = delete;
  ErrorStreams& operator=(const ErrorStreams&) = delete;
  ~ErrorStreams();

  // Descriptors to write to.
  int of_ranks() const { return pipe_[1]; }
  int of_launcher() const { return held_; }

  // These copy to this process's standard error what has come so far. They do not wait.
  void ShowRanks() const;
  void ShowLauncher() const;

 private:
  int pipe_[2] = {};
  int held_;  // A file in memory.
};

}  // namespace lockstep::distributed
