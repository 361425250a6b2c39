// Lets one process stand in for any rank of a job, in order to compile that rank's programs.
#pragma once

#include "distributed/mesh.h"

namespace lockstep::distributed {

// While it lives, it hides any real mesh. Laying out weights then moves and allocates nothing, so
// their values mean nothing afterwards, and no program may run.
class [[nodiscard]] Rehearsal {
 public:
  Rehearsal(int rank, int ranks, const MeshOptions& options) : mesh_(rank, ranks, options) {}

  static bool Active() { return Mesh::current_ != nullptr && Mesh::current_->rehearses_; }

 private:
  Mesh mesh_;
};

}  // namespace lockstep::distributed
