// Where each value of a program lives, for one choice of its named lengths.
#pragma once

#include <vector>

#include "static/ir/program.h"

namespace lockstep::ir {

struct MemoryPlan {
  static constexpr int64_t kOutside = -1;

  // For each value: itself, or the value that it is a view of.
  std::vector<ValueId> roots;

  // For each value: where in its root it begins, in bytes.
  std::vector<int64_t> starts;

  // For each root: its offset in the arena. Inputs, state and outputs are outside it.
  std::vector<int64_t> offsets;

  int64_t arena_bytes = 0;
};

// Two results share memory only if the last use of one comes before the other is computed.
MemoryPlan PlanMemory(const StaticProgram& program, const DimValues& lengths);

}  // namespace lockstep::ir
