// Ranks that share a micro-batch, and each hold one run of its tokens.
//
// Most ops treat each token alone, and need not know. Dropout is told where the run begins,
// attention swaps tokens for heads (ops/math/swapped_attention.h), and the gradients that sum over
// tokens bring their operands together (ops/autodiff/token_sums.h).
#pragma once

#include <memory>

#include "core/scoped.h"
#include "distributed/swap.h"
#include "ops/core/runtime.h"

namespace lockstep {

// All runs have one length, so the last ones may end in filler, which no other rank ever gets.
struct TokenRuns {
  Dim Length() const;

  // Where this rank's run begins, among all the tokens of the micro-batch.
  Dim First() const;

  distributed::Axis over;
  int axis;  // Of the tensors that hold tokens.
  Dim tokens;
  std::shared_ptr<const TokenRuns> outer;  // Set if `tokens` are themselves a run.
};

// Null stands for all tokens.
using SharedRuns = std::shared_ptr<const TokenRuns>;

// If `over` has one rank, `outer`.
SharedRuns DivideTokens(distributed::Axis over, int axis, const Dim& tokens,
                        SharedRuns outer = nullptr);

// Between a value that all the ranks have and their runs of it. Both are differentiable, and do
// nothing to an undefined tensor. They pass all levels of `runs` that `outer` lacks.
Tensor TakeRun(const Tensor& whole, const SharedRuns& runs, const SharedRuns& outer = nullptr);
Tensor GatherRuns(const Tensor& run, const SharedRuns& runs, const SharedRuns& outer = nullptr);

// distributed::SwapParts as a differentiable op, on this rank's part of `x`, and with no placement
// for its result. That has the lengths `cut` and `joined` on those axes of the swap that it has.
Tensor SwapParts(const Tensor& x, const distributed::Swap& swap, const Dim& cut, const Dim& joined);

// What the gradient of that op does, given its attributes and its input's shape.
Tensor SwapBack(const Tensor& y, const Attrs& attrs, const Shape& shape);

// Ops inside take tensors of these runs. A weight that they use gets the gradient of all tokens.
class [[nodiscard]] TokenRunScope {
 public:
  explicit TokenRunScope(SharedRuns runs) : runs_(Context().token_runs, std::move(runs)) {}

 private:
  ScopedValue<SharedRuns> runs_;
};

}  // namespace lockstep
