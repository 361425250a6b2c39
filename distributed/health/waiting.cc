#include "distributed/health/waiting.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#include "core/error.h"
#include "distributed/health/activity.h"
#include "distributed/mesh.h"

namespace lockstep::distributed {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr int kPollsAtATime = 64;

std::atomic<double> timeout = MeshOptions().timeout_seconds;

// Ranks may outnumber cores, so one that waits gives its core away. But data moves only while both
// ends poll, so it sleeps only if the others have not come, or the transfer has stalled.
void Idle(double waited, bool moving_data) {
  if (waited < (moving_data ? 1 : 0.02)) return std::this_thread::yield();
  std::this_thread::sleep_for(Seconds(std::min(waited / 128, 0.002)));
}

bool IsOverdue(double waited, Patience patience) {
  if (waited <= timeout) return false;
  if (patience == Patience::kNone) return true;
  const Overview heard = LatestOverview().value_or(Overview());
  const double stalled =
      std::max(heard.silent_seconds, patience == Patience::kWhileWorking ? heard.idle_seconds : 0);
  return stalled > std::max(timeout.load(), kSilentSeconds);
}

[[noreturn]] void FailOverdue(double waited, const Awaited& awaited) {
  // A short timeout ends before the heartbeat can tell who is silent or idle. Noticing that, and
  // passing it on through rank 0, take four more beats.
  constexpr double kNewsSeconds = 2.5;
  if (LatestOverview())
    std::this_thread::sleep_for(Seconds(kSilentSeconds + kNewsSeconds - waited));
  const std::optional<Overview> heard = LatestOverview();
  const std::string start = absl::StrCat("timed out after ", timeout.load(), " seconds");
  if (heard) Fail(ErrorKind::kDeadlineExceeded, start, " of ", awaited.what, ": ", heard->text);
  Fail(ErrorKind::kDeadlineExceeded, start, ": ",
       awaited.describe ? awaited.describe()
                        : Describe({{Group(Axis::kWorld).rank(), std::string(awaited.what)}}));
}

}  // namespace

void SetTimeout(double seconds) { timeout = seconds; }
double Timeout() { return timeout; }

void WaitUntil(const std::function<bool()>& done, const Awaited& awaited) {
  SetActivity(awaited.what, true);
  double waited = 0;
  for (Clock::time_point last = Clock::now();;) {
    for (int poll = 0; poll < kPollsAtATime; ++poll) {
      if (done()) return SetActivity(awaited.what, false);
    }
    // Time for which the whole job was suspended does not count.
    const Clock::time_point now = Clock::now();
    waited += std::min(1.0, Seconds(now - std::exchange(last, now)).count());
    if (IsOverdue(waited, awaited.patience)) FailOverdue(waited, awaited);
    Idle(waited, awaited.moving_data);
  }
}

}  // namespace lockstep::distributed
