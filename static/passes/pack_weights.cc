#include "ops/ops.h"
#include "ops/placement/leaves.h"
#include "static/passes/passes.h"
#include "static/passes/rewriter.h"

namespace lockstep::ir {

void PackWeights(StaticProgram& program) {
  constexpr int64_t kPanel = kernels::MatMulSizes::kPanel;
  Rewriter rewriter(program);
  for (Instruction instruction : rewriter.originals()) {
    if (!instruction.op->packed_form.empty() &&
        program.values[instruction.inputs[1]].source == Source::kState) {
      Tensor weight = rewriter.TensorOf(instruction.inputs[1]);
      const bool is_part = instruction.attrs.Find("first") != nullptr;
      const int axis = is_part || instruction.attrs.Flag("out_in") ? 0 : 1;
      const int64_t out = weight.dim(axis).value();
      const Dim in = weight.dim(1 - axis);
      if (weight.dtype() == DType::kF32 &&
          rewriter.TensorOf(instruction.inputs[0]).dtype() == DType::kF32 && out >= kPanel) {
        rewriter.Follow(instruction);
        const int64_t panels = CeilDiv(out, kPanel);
        Shape padding = weight.shape();
        padding[axis] = panels * kPanel - out;
        if (out % kPanel != 0) weight = Concat({weight, Zeros(padding)}, axis);
        weight = axis == 0 ? Permute(Reshape(weight, {panels, kPanel, in}), {0, 2, 1})
                           : Permute(Reshape(weight, {in, panels, kPanel}), {1, 0, 2});
        instruction.op = &FindOp(instruction.op->packed_form);
        instruction.inputs[1] = Rewriter::IdOf(weight);
        if (!is_part) {
          const Attrs::Value* leaves = instruction.attrs.Find(kLeaves);
          instruction.attrs = leaves ? Attrs{{kLeaves, *leaves}} : Attrs();
        }
        instruction.attrs.Set("features", out);
      }
    }
    program.instructions.push_back(std::move(instruction));
  }
}

}  // namespace lockstep::ir
