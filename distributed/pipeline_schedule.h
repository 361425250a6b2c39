// The orders in which a pipeline can run a step's micro-batches. None changes a bit.
#pragma once

#include <cstdint>

namespace lockstep {

enum class PipelineSchedule : uint8_t {
  kFThenB,  // All forward passes, then all backward passes.
  k1F1B,    // In turn, so that stage s of p holds at most p - s micro-batches.
  kVpp,     // The same, with several stages on each rank.
  kZbh1,    // 1F1B with the weights' gradients put off, to fill idle time.
};

}  // namespace lockstep
