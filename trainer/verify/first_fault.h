// Finds the op at which a step leaves the reference, apart from all that it spoils later.
#pragma once

#include <optional>

#include "trainer/verify/kernel_log.h"

namespace lockstep::trainer {

struct FaultyCall {
  // The surest first.
  enum Evidence : uint8_t {
    kSameInputs,     // Another call of the op gave another result for the same inputs.
    kOtherCall,      // Its inputs are right, but the reference makes no such call.
    kOtherInput,     // It reads a wrong value that no op computed, such as a constant.
    kFromOtherRank,  // It reads a wrong value that another rank computed.
  };

  Evidence evidence;
  int rank;
  KernelCall call;
};

// Each run has the calls of one step, for each of its ranks. The step began with the same state in
// both. Unset if no op of the forward and backward passes differs.
std::optional<FaultyCall> FindFirstFault(const std::vector<KernelCalls>& layout,
                                         const std::vector<KernelCalls>& reference);

}  // namespace lockstep::trainer
