// A dry run: one process stands in for any rank of a job, in order to compile that rank's programs.
#pragma once

#include "distributed/mesh.h"

namespace lockstep::distributed {

// A mesh with no other process behind it, so its collectives do nothing. While it lives, it hides
// any real mesh.
class [[nodiscard]] DryRunMesh {
 public:
  DryRunMesh(int rank, int ranks, const MeshOptions& options) : mesh_(rank, ranks, options) {}

 private:
  Mesh mesh_;
};

}  // namespace lockstep::distributed
