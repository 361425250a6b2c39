// Moves an array's parts among ranks: an all-to-all, an all-gather, or just a rank's own slice.
#pragma once

#include <string>

#include "distributed/mesh.h"
#include "kernels/backend.h"

namespace lockstep::distributed {

// All ranks' parts of an axis have one length. Where they reach past its end, they hold zeros.
struct Swap {
  static constexpr int kNone = -1;

  Axis over;
  int cut = kNone;   // The axis that is whole before, and of which a rank has its part after.
  int join = kNone;  // The axis of which a rank has its part before, and that is whole after.
};

// Waits until it is done. It sends nothing if no axis is joined. `name` is equal on all ranks.
void SwapParts(const Swap& swap, const kernels::Array& from, const kernels::Array& to,
               const std::string& name);

// The buffers that it holds meanwhile, for the parts that do not lie in one piece.
int64_t StagedBytes(const Swap& swap, const kernels::Array& from, const kernels::Array& to);

}  // namespace lockstep::distributed
