// What the runtimes read from the open StepScope.
#pragma once

#include <map>
#include <set>
#include <string>

#include "ops/tensor.h"

namespace lockstep {

// The places of one micro-batch's random ops. None is given out twice.
class Sites {
 public:
  // From the current module path.
  int64_t Next();

  // For a site that a program fixed when it was traced. Throws if it has been used.
  void Claim(int64_t site);

 private:
  std::map<std::string, int64_t> draws_;
  std::set<int64_t> used_;
};

struct StepState {
  uint64_t key = 0;
  int64_t micro_batches = 1;
  int64_t micro_batch = 0;
  Sites sites;

  Tensor MicroBatchKey() const;
  void BeginMicroBatch(int64_t index);
};

// Null outside a StepScope.
StepState* CurrentStep();

// Throws outside a StepScope.
StepState& StepForRandomOp();

// Calls `function` on each of the open step's micro-batches in turn.
std::vector<TensorMap> ForEachMicroBatch(const std::vector<TensorMap>& inputs,
                                         const TensorFunction& function);

}  // namespace lockstep
