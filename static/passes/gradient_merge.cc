#include "ops/sums/accumulator.h"
#include "ops/sums/spread_experts_grad.h"
#include "static/passes/cut_by_role.h"
#include "static/passes/passes.h"

namespace lockstep::ir {

void MergeGradients(int64_t micro_batches, StaticProgram& program) {
  Require(micro_batches >= 1, "a step needs at least one micro-batch, not ", micro_batches);
  program.micro_batches = micro_batches;
  for (const Part& part : CutByRole(program)) {
    if (part.role != Role::kOptimize) continue;
    Require(part.takes.empty(),
            "the update runs once a step, but reads a value of one micro-batch");
    for (size_t i = part.begin; i < part.end; ++i)
      program.instructions[i].frequency = Frequency::kStep;
  }
  for (Instruction& instruction : program.instructions) {
    const OpDef& op = *instruction.op;
    if (!Accumulates(op) && !(&op == &SpreadExpertsGradOp() && instruction.attrs.Find("terms")))
      continue;
    const int64_t terms = instruction.attrs.Int("terms") * micro_batches;
    instruction.attrs.Set("terms", terms);
    // A sum is the first of the inputs, or of each group of them.
    const size_t period = op.inputs == OpDef::kVariadic ? op.period : op.inputs;
    for (size_t i = 0; i < instruction.inputs.size(); i += period) {
      if (const ValueId sum = instruction.inputs[i]; sum != kAbsent)
        program.values[sum].type.dtype = SumDType(instruction.attrs.Flag("exact"), terms);
    }
  }
}

}  // namespace lockstep::ir
