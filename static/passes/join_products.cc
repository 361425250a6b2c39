#include <algorithm>

#include "ops/placement/leaves.h"
#include "static/passes/passes.h"

namespace lockstep::ir {

void JoinProducts(StaticProgram& program) {
  const OpDef& in_blocks = FindOp("block_linears");
  // An f32 input is read where it lies, unless it is rounded to blocks. Weights that are state
  // exist before any of the layers.
  const auto may_join = [&](const Instruction& one) {
    const bool packs =
        one.op == &in_blocks
            ? one.attrs.Find("first") == nullptr && one.outputs.size() == 1
            : one.op->name == "linear" && program.values[one.inputs[0]].type.dtype != DType::kF32;
    return packs && std::all_of(one.inputs.begin() + 1, one.inputs.end(), [&](ValueId id) {
             return id == kAbsent || program.values[id].source == Source::kState;
           });
  };
  const auto form_of = [&](const Instruction& one) {
    return std::tuple(one.op == &in_blocks, one.attrs.Int(one.op == &in_blocks ? "bits" : "out_in"),
                      one.attrs.Find(kLeaves) ? one.attrs.Dims(kLeaves) : Shape(),
                      program.values[one.outputs[0]].type.dtype);
  };
  Instruction* first = nullptr;  // The last product, if later ones may join it.
  for (Instruction& next : program.instructions) {
    if (!may_join(next)) {
      if (next.op->flops != nullptr || !next.op->IsPure()) first = nullptr;
    } else if (first != nullptr && first->outputs.size() < 3 && InOneJob(*first, next) &&
               first->inputs[0] == next.inputs[0] && form_of(*first) == form_of(next)) {
      if (first->op == &in_blocks) {
        Shape features = first->attrs.Dims("features");
        features.push_back(next.attrs.Dims("features")[0]);
        first->attrs.Set("features", std::move(features));
      } else {
        first->op = &FindOp("linears");
      }
      first->inputs.resize(first->op->inputs, kAbsent);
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
