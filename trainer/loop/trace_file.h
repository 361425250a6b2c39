// --trace_file: all ranks' timelines in the JSON trace format, which Perfetto opens.
#pragma once

#include <optional>
#include <string>

#include "io/file.h"

namespace lockstep::trainer {

// All ranks make one. An empty path turns it off.
class TraceFile {
 public:
  // Starts recording. Throws now if the file cannot be written.
  explicit TraceFile(const std::string& path);
  ~TraceFile();

  // Gathers the ranks' timelines, and writes the file.
  void Finish();

 private:
  bool on_;
  std::optional<AtomicFile> file_;  // On rank 0.
};

}  // namespace lockstep::trainer
