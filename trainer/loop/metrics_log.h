// A run's metrics.jsonl and TensorBoard events.
#pragma once

#include <optional>
#include <string>

#include "io/file.h"
#include "io/json.h"
#include "io/tensorboard.h"
#include "trainer/spec.h"

namespace lockstep::trainer {

inline constexpr char kMetricsFile[] = "metrics.jsonl";

class MetricsLog {
 public:
  // Keeps what the folder has logged up to step `kept`, and drops the rest. Only one rank
  // `writes`, and the log of any other does nothing.
  MetricsLog(const std::string& folder, int64_t kept, bool writes);

  // `metrics` is an object of numbers and booleans, and of strings, which TensorBoard does not get.
  void Write(int64_t step, const Json& metrics);

  // Waits until the lines would survive a power cut, as a checkpoint does.
  void Sync() const {
    if (file_) file_->Sync();
  }

 private:
  std::optional<File> file_;
  std::optional<EventWriter> events_;
};

// The metrics as one line for a person to read, without those of single classes.
std::string Summary(const Json& metrics);

// A Note for each line of a report.
void NoteLines(std::string_view text);

// A line of metrics.jsonl in the form that callbacks and Trainer give.
Metrics MetricsIn(const Json& line);

}  // namespace lockstep::trainer
