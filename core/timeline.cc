#include "core/timeline.h"

#include <atomic>
#include <chrono>
#include <mutex>
#include <utility>

namespace lockstep::timeline {
namespace {

std::atomic<bool> recording = false;
std::mutex mutex;
std::vector<Event> events;

int64_t Now() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

void Start() {
  Stop();
  recording = true;
}

std::vector<Event> Stop() {
  recording = false;
  const std::scoped_lock lock(mutex);
  return std::exchange(events, {});
}

EventScope::EventScope(Lane lane, std::string_view name, std::string_view detail) {
  if (!recording) return;
  const std::scoped_lock lock(mutex);
  if (events.size() == kMaxEvents) return;
  index_ = events.size();
  const int64_t now = Now();
  events.push_back({lane, std::string(name), std::string(detail), now, now});
}

EventScope::~EventScope() {
  if (index_ == kMaxEvents) return;
  const std::scoped_lock lock(mutex);
  if (index_ < events.size()) events[index_].end = Now();
}

}  // namespace lockstep::timeline
