// Finds the layouts of a run that fit a memory budget.
#pragma once

#include "trainer/planner/forecast.h"

namespace lockstep::trainer {

struct FittingLayout {
  std::vector<std::string> flags;
  int64_t peak;
  double idle_share;
  double sent;
  double step_seconds;
  bool same_bits;  // As one process.
};

// The layouts that fit, fastest first. Flags that were given stay, and so does the global batch.
// For each pair of tensor and pipeline degrees, a memory saver is added only where it is needed.
// `given` is not yet settled.
std::vector<FittingLayout> FindLayouts(Setup& setup, const Workload& workload,
                                       const Options& given);

}  // namespace lockstep::trainer
