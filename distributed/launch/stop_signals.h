// Turns SIGTERM, SIGINT and SIGUSR1 into a request to stop at a good moment.
#pragma once

#include <array>
#include <csignal>
#include <cstdint>

namespace lockstep::distributed {

// The exit status of a run that stopped early and can be resumed: EX_TEMPFAIL.
inline constexpr int kInterruptedStatus = 75;

// Launchers pass on SIGUSR1, so it may come beside another signal, and never counts as a second.
class [[nodiscard]] StopSignals {
 public:
  enum class OnSecond : uint8_t { kDie, kRecord };

  // Only one may live at a time.
  explicit StopSignals(OnSecond on_second);
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  // The signal's number, or zero.
  static int First();
  static int Second();

 private:
  std::array<struct sigaction, 3> earlier_{};
};

// Lets the signal do what it does to a process with no handler.
void RaiseUnhandled(int signal);

}  // namespace lockstep::distributed
