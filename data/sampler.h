// Which examples each micro-batch holds: a function of the step and the micro-batch's global index.
#pragma once

#include <cstdint>
#include <vector>

namespace lockstep {

// An epoch uses each example once, and a step never spans two epochs.
struct Sampler {
  int64_t examples;
  int64_t micro_batch_size;
  int64_t micro_batches;  // In a step.
  uint64_t seed;
  bool shuffle;
  bool drop_last;  // Leaves out an epoch's last step if it is short.

  int64_t StepsPerEpoch() const;

  // Steps count from 0 here. A short step ends in empty micro-batches.
  int64_t EpochOf(int64_t step) const { return step / StepsPerEpoch(); }
  std::vector<int64_t> MicroBatch(int64_t step, int64_t index) const;
};

}  // namespace lockstep
