// A record of what the process does and when, for a trace viewer. It is off until it is started.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::timeline {

// Events of one lane do not overlap.
enum class Lane : uint8_t { kJobs, kOps, kCollectives, kMessages };
inline constexpr std::string_view kLaneNames[] = {"jobs", "ops", "collectives", "messages"};

// Later events are dropped.
inline constexpr size_t kMaxEvents = 1 << 20;

struct Event {
  Lane lane;
  std::string name;
  std::string detail;
  int64_t start;  // Nanoseconds of the wall clock, which hosts share.
  int64_t end;
};

void Start();
std::vector<Event> Stop();

// Records an event that lasts as long as it does.
class [[nodiscard]] EventScope {
 public:
  EventScope(Lane lane, std::string_view name, std::string_view detail = "");
  EventScope(const EventScope&) = delete;
  EventScope& operator=(const EventScope&) = delete;
  ~EventScope();

 private:
  size_t index_ = kMaxEvents;
};

}  // namespace lockstep::timeline
