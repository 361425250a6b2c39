#include "static/passes/gradient_merge.h"

#include "ops/autodiff/accumulator.h"

namespace lockstep::ir {

void MergeGradients(int64_t micro_batches, Program& program) {
  Require(micro_batches >= 1, "a step needs at least one micro-batch, not ", micro_batches);
  program.micro_batches = micro_batches;
  for (Instruction& instruction : program.instructions) {
    if (instruction.role == Role::kOptimize) instruction.frequency = Frequency::kStep;
    if (instruction.op != &AccumulateOp()) continue;
    const int64_t terms = instruction.attrs.Int("terms") * micro_batches;
    instruction.attrs.Set("terms", terms);
    program.values[instruction.inputs[0]].type.dtype =
        SumDType(instruction.attrs.Flag("exact"), terms);
  }
}

}  // namespace lockstep::ir
