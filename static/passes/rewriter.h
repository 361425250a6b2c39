// Lets a pass be written in ops, and so share its code with eager mode.
#pragma once

#include "core/scoped.h"
#include "static/ir/program.h"

namespace lockstep::ir {

// Takes the instructions out of a program. While it lives, each op that the thread applies is
// appended to that program.
class Rewriter final : private Runtime {
 public:
  explicit Rewriter(StaticProgram& program);

  const std::vector<Instruction>& originals() const { return originals_; }

  // New instructions get the role, frequency, stage and module of `instruction`.
  void Follow(const Instruction& instruction) { model_ = instruction; }

  // Stand-ins, which are undefined for absent values.
  Tensor TensorOf(ValueId id) const;
  Tensors InputsOf(const Instruction& instruction) const;

  // The rank's shard of a split value, which is declared at the first call. Any other value itself.
  Tensor HeldPart(ValueId id);

  static ValueId IdOf(const Tensor& tensor) {
    return tensor.defined() ? tensor.impl().value : kAbsent;
  }

 private:
  Tensors Execute(const OpDef& op, const Tensors& inputs, const Attrs& attrs, Types types) override;
  RandomDraw Draw() override { Refuse(); }
  Tensors Recompute(const BlockFunction& /*block*/, const Tensors& /*inputs*/) override {
    Refuse();
  }
  Accumulator& AccumulatorOf(const std::shared_ptr<Node>& /*leaf*/) override { Refuse(); }
  int64_t MicroBatches() const override { Refuse(); }
  bool tracing() const override { return true; }

  [[noreturn]] static void Refuse() { Fail("a pass can only apply plain ops"); }

  StaticProgram& program_;
  const std::vector<Instruction> originals_;
  Instruction model_;
  std::map<std::string, ValueId> state_;
  ScopedValue<ThreadContext> context_;
};

}  // namespace lockstep::ir
