// Scalars in TensorBoard's event files.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "io/file.h"

namespace lockstep {

class EventWriter {
 public:
  // Starts a new file in `folder`. TensorBoard then forgets what earlier files hold after step
  // `kept`. At zero, this writer's earlier files are removed.
  EventWriter(const std::string& folder, int64_t kept);

  void Write(int64_t step, const std::vector<std::pair<std::string, double>>& scalars) const;

 private:
  File file_;
};

}  // namespace lockstep
