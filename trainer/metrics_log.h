// A run's metrics.jsonl.
#pragma once

#include <string>

#include "io/file.h"
#include "io/json.h"

namespace lockstep::trainer {

class MetricsLog {
 public:
  explicit MetricsLog(const std::string& folder);

  // `metrics` is an object of numbers.
  void Write(int64_t step, const Json& metrics);

 private:
  File file_;
};

// For a person to read.
std::string Summary(const Json& metrics);

}  // namespace lockstep::trainer
