// The `lockstep` program as a class, for a model, data, metrics or callbacks of your own.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/spec.h"

namespace lockstep {

// It makes the process's mesh, and sets its threads and device. With --nproc, the process
// starts that many copies of itself, each from main, and exits when they do.
class Trainer {
 public:
  explicit Trainer(TrainerSpec spec = {}) : spec_(std::move(spec)) {}

  // Each takes its command's flags. Train gives the last step's metrics and the last evaluation's.
  // After SIGTERM or Ctrl-C it saves a checkpoint, and gives a status of kCancelled.
  absl::StatusOr<Metrics> Train(std::vector<std::string> flags) const;
  absl::StatusOr<Metrics> Evaluate(std::vector<std::string> flags) const;

  // A whole command line, for any command. Prints any error, and returns the exit status.
  int Main(int argc, char** argv) const;

 private:
  TrainerSpec spec_;
};

}  // namespace lockstep
