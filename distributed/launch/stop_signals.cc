#include "distributed/launch/stop_signals.h"

#include <atomic>
#include <ctime>

namespace lockstep::distributed {
namespace {

constexpr std::array kSignals = {SIGTERM, SIGINT, SIGUSR1};

// `timeout` and the like signal a process and then its group, which is one request.
constexpr int64_t kEchoNanoseconds = 25'000'000;

std::atomic<int> first = 0;
std::atomic<int> second = 0;
std::atomic<int64_t> urged_at = 0;
std::atomic<bool> dies = false;

void Handle(int signal) {
  int none = 0;
  first.compare_exchange_strong(none, signal);
  if (signal == SIGUSR1) return;
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const int64_t now = time.tv_sec * 1'000'000'000 + time.tv_nsec;
  int64_t earlier = 0;
  if (urged_at.compare_exchange_strong(earlier, now) || now - earlier < kEchoNanoseconds) return;
  second = signal;
  if (dies) RaiseUnhandled(signal);
}

}  // namespace

StopSignals::StopSignals(OnSecond on_second) {
  first = second = 0;
  urged_at = 0;
  dies = on_second == OnSecond::kDie;
  struct sigaction action{};
  action.sa_handler = Handle;
  action.sa_flags = SA_RESTART;
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &action, &earlier_[i]);
}

StopSignals::~StopSignals() {
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &earlier_[i], nullptr);
}

int StopSignals::First() { return first; }
int StopSignals::Second() { return second; }

void RaiseUnhandled(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace lockstep::distributed
