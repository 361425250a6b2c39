// Passes on mpirun's standard error, which holds the ranks' too, without its reports of a rank's
// end. Those may blame the ranks that the supervisor itself has killed.
#pragma once

#include <string>

namespace lockstep::distributed {

class LauncherErrors {
 public:
  LauncherErrors();
  LauncherErrors(const LauncherErrors&) = delete;
  LauncherErrors& operator=(const LauncherErrors&) = delete;
  ~LauncherErrors();

  // For the launcher to write to.
  int descriptor() const { return pipe_[1]; }

  // What has come so far. It does not wait.
  void PassOn();

  // The rank whose death a report gave as the cause, or -1.
  int blamed() const { return blamed_; }

 private:
  int pipe_[2] = {};
  int blamed_ = -1;
  std::string held_;  // It may be the start of a report.
};

}  // namespace lockstep::distributed
