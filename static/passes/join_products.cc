#include <algorithm>

#include "static/passes/passes.h"

namespace lockstep::ir {

void JoinProducts(StaticProgram& program) {
  const OpDef& joined = FindOp("linears");
  // An f32 input is read where it lies. Weights that are state exist before any of the layers.
  const auto may_join = [&](const Instruction& one) {
    return one.op->name == "linear" && program.values[one.inputs[0]].type.dtype != DType::kF32 &&
           std::all_of(one.inputs.begin() + 1, one.inputs.end(), [&](ValueId id) {
             return id == kAbsent || program.values[id].source == Source::kState;
           });
  };
  Instruction* first = nullptr;  // The last product, if later ones may join it.
  for (Instruction& next : program.instructions) {
    if (!may_join(next)) {
      if (next.op->flops != nullptr || !next.op->IsPure()) first = nullptr;
    } else if (first != nullptr && first->outputs.size() < 3 && InOneJob(*first, next) &&
               first->inputs[0] == next.inputs[0] &&
               first->attrs.Flag("out_in") == next.attrs.Flag("out_in")) {
      first->op = &joined;
      first->inputs.resize(joined.inputs, kAbsent);
      std::copy_n(next.inputs.begin() + 1, 2,
                  first->inputs.begin() + 1 + 2 * std::ssize(first->outputs));
      first->outputs.push_back(next.outputs[0]);
      next.op = nullptr;
    } else {
      first = &next;
    }
  }
  program.Compact();
}

}  // namespace lockstep::ir
