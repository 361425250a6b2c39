// What one rank's program holds, sends and computes in a step, found without running it.
#pragma once

#include <map>

#include "distributed/schedule.h"
#include "static/ir/program.h"

namespace lockstep::ir {

struct Effort {
  double flops = 0;
  double touched = 0;  // The bytes that kernels read and write.
  double sent = 0;
};

// In bytes.
struct Footprint {
  std::map<StateKind, int64_t> state;  // That is resident.
  int64_t offloaded = 0;
  int64_t activations = 0;  // At their peak, with the working values.
  int64_t staging = 0;      // The most that one op holds for its transfers.

  // Of one micro-batch's jobs, whose `micro_batch` is zero. Without a pipeline there is one.
  std::map<distributed::Job, Effort> jobs;
  Effort update;  // All that runs once a step.
};

// On the current mesh. `schedule` matters only with several `stages`, and so does `in_flight`: how
// many batches a program that only runs forward is given at once.
Footprint Measure(const StaticProgram& program, const DimValues& lengths, int stages,
                  PipelineSchedule schedule, int64_t in_flight = 1);

}  // namespace lockstep::ir
