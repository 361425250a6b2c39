// A run's metrics.jsonl and TensorBoard events.
#pragma once

#include <string>

#include "io/file.h"
#include "io/json.h"
#include "io/tensorboard.h"

namespace lockstep::trainer {

class MetricsLog {
 public:
  // Keeps what the folder has logged up to step `kept`, and drops the rest.
  MetricsLog(const std::string& folder, int64_t kept);

  // `metrics` is an object of numbers and booleans.
  void Write(int64_t step, const Json& metrics);

  // Waits until the lines would survive a power cut, as a checkpoint does.
  void Sync() const { file_.Sync(); }

 private:
  File file_;
  EventWriter events_;
};

// For a person to read.
std::string Summary(const Json& metrics);

}  // namespace lockstep::trainer
