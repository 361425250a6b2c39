#include "ops/state/pieces.h"
#include "ops/state/update_inputs.h"
#include "static/passes/passes.h"
#include "static/passes/rewriter.h"

namespace lockstep::ir {

void StreamOffloadedState(StaticProgram& program) {
  const std::vector<ValueId> roots = program.Roots();
  Rewriter rewriter(program);
  for (const Instruction& instruction : rewriter.originals()) {
    uint32_t offloaded = 0;
    for (size_t i = 0; i < instruction.inputs.size() && IsUpdate(*instruction.op); ++i) {
      const ValueId id = instruction.inputs[i];
      if (id != kAbsent && program.values[roots[id]].offloaded) offloaded |= Inputs(i);
    }
    if (offloaded == 0) {
      program.instructions.push_back(instruction);
      continue;
    }
    rewriter.Follow(instruction);
    ApplyInPieces(*instruction.op, rewriter.InputsOf(instruction), instruction.attrs, offloaded);
  }
}

}  // namespace lockstep::ir
