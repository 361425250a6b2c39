#include <algorithm>
#include <bit>

#include "ops/state/collectives.h"
#include "ops/state/update_inputs.h"
#include "parallel/zero/shards.h"
#include "static/passes/passes.h"
#include "static/passes/rewriter.h"

namespace lockstep::ir {

void ShardUpdates(StaticProgram& program) {
  Rewriter rewriter(program);
  Tensors written;
  const auto share = [&] {
    if (written.empty()) return;
    std::ranges::stable_sort(written, {}, &Tensor::dtype);
    StartAllGather(std::exchange(written, {}), "the updated weights");
    WaitForAll();
  };
  for (Instruction instruction : rewriter.originals()) {
    const OpDef& op = *instruction.op;
    if (!IsUpdate(op)) share();
    rewriter.Follow(instruction);
    // The first elementwise input is the gradient sum.
    if (op.elementwise != 0 &&
        program.values[instruction.inputs[std::countr_zero(op.elementwise)]].zero_stage >= 1) {
      Tensors inputs;
      uint32_t split = 0;
      for (size_t i = 0; i < instruction.inputs.size(); ++i) {
        const ValueId id = instruction.inputs[i];
        inputs.push_back(rewriter.HeldPart(id));
        if (id == kAbsent) continue;
        if (program.values[id].split) {
          split |= Inputs(i);
        } else if (IsUpdate(op) && op.Writes(i)) {
          written.push_back(inputs[i]);
        }
      }
      std::ranges::transform(OnOwnShard(op, inputs, split), instruction.inputs.begin(),
                             Rewriter::IdOf);
    }
    program.instructions.push_back(std::move(instruction));
  }
  share();
}

}  // namespace lockstep::ir
