// Progress and notes on standard error: a bar on a terminal, plain lines elsewhere.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep {

// Prints a line above any bar, with its control characters escaped.
void Note(std::string_view line);

// For all ranks but the first.
void SilenceProgress();

// Lets the ranks that this process launches draw bars, though their output comes through a pipe.
void PassOnTerminal();

class Progress {
 public:
  // A total of zero is unknown. `done` is where a resumed job starts.
  Progress(std::string label, int64_t total, int64_t done = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Off a terminal, prints a line if `report` is set or the last one is long ago.
  void Update(int64_t done, std::string_view detail = "", bool report = false);

 private:
  using Clock = std::chrono::steady_clock;

  std::string label_;
  int64_t total_;
  int64_t first_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_ = start_;
};

}  // namespace lockstep
