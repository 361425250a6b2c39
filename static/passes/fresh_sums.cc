#include "ops/sums/accumulate_ops.h"
#include "static/passes/passes.h"

namespace lockstep::ir {

void MarkFreshSums(StaticProgram& program) {
  const OpDef& clear = FindOp("clear_gradient");
  std::vector<bool> empty(program.values.size());  // By the sum's status.
  // The first round finds what one run leaves to the next.
  for (const bool marks : {false, true}) {
    for (Instruction& instruction : program.instructions) {
      if (instruction.op == &clear) empty[instruction.inputs[0]] = true;
      if (!Accumulates(*instruction.op)) continue;
      const ValueId status = instruction.inputs[1];
      if (marks && empty[status] && instruction.op == &AccumulateOp(Addend::kProduct))
        instruction.attrs.Set(kFreshSum, 1);
      if (EndsContribution(instruction.attrs)) empty[status] = false;
    }
  }
}

}  // namespace lockstep::ir
