// Waits for other ranks, under the job's deadline.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace lockstep::distributed {

// For every later wait of the process.
void SetTimeout(double seconds);
double Timeout();

// A rank that has not been heard for so long is called silent.
inline constexpr double kSilentSeconds = 2;

enum class Patience : uint8_t {
  kNone,           // The timeout counts from the start of the wait.
  kWhileWorking,   // It counts only while some rank is silent, or uses no processor.
  kWhileAnswering  // It counts only while some rank is silent.
};

struct Awaited {
  std::string_view what;  // As in "summing gradients".
  Patience patience = Patience::kNone;
  bool moving_data = false;

  // Who does what, if there is no heartbeat to say so. May be null.
  std::function<std::string()> describe;
};

// Polls `done`. Past the deadline, it throws an Error that says what each rank is doing.
void WaitUntil(const std::function<bool()>& done, const Awaited& awaited);

}  // namespace lockstep::distributed
