// What a runtime implements, and the calling thread's context, which Apply reads.
#pragma once

#include <string>

#include "ops/core/op.h"
#include "ops/recompute.h"

namespace lockstep {

struct Accumulator;
struct Node;
struct TokenRuns;

enum class Role : uint8_t { kForward, kBackward, kOptimize };

// The keys of one random op.
struct RandomDraw {
  Tensor step_key;  // i64[], from the seed, the step and the global micro-batch.
  int64_t site;     // From the module path, and the count of earlier draws there.
};

class Runtime {
 public:
  virtual ~Runtime() = default;

  // `types` are the checked output types.
  virtual Tensors Execute(const OpDef& op, const Tensors& inputs, const Attrs& attrs,
                          Types types) = 0;

  virtual RandomDraw Draw() = 0;

  virtual Tensors Recompute(const BlockFunction& block, const Tensors& inputs) = 0;

  // A way to compute `tensor` again, if the backward pass should not hold it. Otherwise null.
  virtual std::function<Tensor()> Defer(const Tensor& /*tensor*/) { return nullptr; }

  // Hears that a placement rule takes a tensor with no placement to be this rank's shard. Returns
  // true for an input of a traced function, which never has one.
  virtual bool TakeAsShard(const Tensor& /*tensor*/) { return false; }

  // Where a leaf's gradients add up, and over how many micro-batches on this rank.
  virtual Accumulator& AccumulatorOf(const std::shared_ptr<Node>& leaf) = 0;
  virtual int64_t MicroBatches() const = 0;

  // Applies an optimizer's op, whose first elementwise input is a gradient sum. Eager mode fits it
  // to 16-bit copies, ZeRO shards and offloaded state. A trace leaves that to the passes.
  virtual Tensors ApplyToState(const OpDef& op, const Tensors& inputs, const Attrs& attrs) {
    return ApplyAll(op, inputs, attrs);
  }

  // After a step's updates of `weights`, when eager ZeRO ranks exchange what each wrote.
  virtual void EndUpdates(const Tensors& /*weights*/) {}

  virtual bool tracing() const = 0;
};

// Mixed precision. It acts before an op is run or recorded, so both modes cast alike.
class CastPolicy {
 public:
  virtual ~CastPolicy() = default;
  virtual Tensors CastInputs(const OpDef& op, const Tensors& inputs) const = 0;

  // True if the user has put `op` on a cast list, so that no fused op may stand in for it.
  virtual bool Lists(const OpDef& op) const = 0;
};

// Scopes change these fields with ScopedValue.
struct ThreadContext {
  Runtime* runtime = nullptr;  // Null means the default one.
  std::string module;
  Role role = Role::kForward;
  int stage = 0;  // Of a pipeline. The tracer moves it on.
  bool grad_enabled = true;
  bool local = false;  // Ops skip their placement rules: see LocalScope.
  std::shared_ptr<const CastPolicy> autocast;
  Tensor row_starts;                            // For dropout: see UnpaddedScope.
  std::shared_ptr<const TokenRuns> token_runs;  // See TokenRunScope.
};

ThreadContext& Context();
Runtime& CurrentRuntime();

// The eager runtime calls this when it is linked.
void SetDefaultRuntime(Runtime* runtime);

}  // namespace lockstep
