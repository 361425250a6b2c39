// Training steps, which supply the keys of random ops.
//
//   StepCounter steps(/*seed=*/42);
//   for (const TensorMap& batch : batches) {
//     const StepScope step(steps);
//     ...
//   }
//
// Each scope takes the counter's next step, so a loop cannot use one dropout mask twice.
#pragma once

#include <cstdint>
#include <memory>

#include "core/scoped.h"

namespace lockstep {

struct StepState;

class StepCounter {
 public:
  // A resumed run passes the number of steps that it has done.
  explicit StepCounter(uint64_t seed, int64_t done = 0) : seed_(seed), done_(done) {}
  StepCounter(const StepCounter&) = delete;
  StepCounter& operator=(const StepCounter&) = delete;

  // How many steps have begun.
  int64_t done() const { return done_; }

 private:
  friend class StepScope;

  uint64_t seed_;
  int64_t done_;
};

class [[nodiscard]] StepScope {
 public:
  // The step's gradients are the sum over `micro_batches` on each data-parallel rank. Micro-batch 0
  // begins at once. Rank r's micro-batch i draws the dropout masks that a single process draws for
  // micro-batch r * micro_batches + i.
  explicit StepScope(StepCounter& counter, int64_t micro_batches = 1);
  ~StepScope();

  // Moves on to the micro-batch with this index, which may not be an earlier one.
  void BeginMicroBatch(int64_t index);

 private:
  std::unique_ptr<StepState> state_;
  ScopedValue<StepState*> current_;
};

}  // namespace lockstep
