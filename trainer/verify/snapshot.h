// What `verify` keeps of a run between two steps, and how it tells of a difference.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "trainer/checkpoint/state_hash.h"
#include "trainer/loop/stepper.h"
#include "trainer/verify/first_fault.h"

namespace lockstep::trainer {

struct Snapshot {
  int64_t step = 0;                  // The steps that are done.
  std::optional<StepResult> result;  // Unset before the run's first step.
  std::vector<TensorHash> weights;
  std::vector<TensorHash> optimizer;
  KernelCalls calls;  // This rank's, in that step.
};

// True if all ranks that hold an element have the same value for it.
bool CopiesAgree(const Snapshot& snapshot);

// True if both have the same bits, on all their ranks.
bool Agree(const Snapshot& layout, const Snapshot& reference);

// One line, for a step on which the runs agree.
std::string DescribeAgreement(const Snapshot& snapshot);

// A line each for the step, the module, the op and the tensors.
std::string DescribeDifference(const Snapshot& layout, const Snapshot& reference,
                               const std::optional<FaultyCall>& fault);

// The same for a job that agrees with an eager run at its degree, but not with one process.
// `kind` names that degree, as in "tensor".
std::string DescribeDifferenceOfDegrees(const Snapshot& layout, const Snapshot& reference,
                                        const std::string& kind);

}  // namespace lockstep::trainer
