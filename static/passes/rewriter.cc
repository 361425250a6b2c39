#include "static/passes/rewriter.h"

namespace lockstep::ir {

Rewriter::Rewriter(Program& program)
    : program_(program),
      originals_(std::exchange(program.instructions, {})),
      context_(Context(), {.runtime = this}) {}

Tensor Rewriter::TensorOf(ValueId id) const {
  if (id == kAbsent) return {};
  return Tensor(
      std::make_shared<TensorImpl>(TensorImpl{.type = program_.values[id].type, .value = id}));
}

Tensors Rewriter::InputsOf(const Instruction& instruction) const {
  Tensors inputs;
  for (const ValueId id : instruction.inputs) inputs.push_back(TensorOf(id));
  return inputs;
}

Tensors Rewriter::Execute(const OpDef& op, const Tensors& inputs, const Attrs& attrs, Types types) {
  Instruction instruction{.op = &op,
                          .attrs = attrs,
                          .role = model_.role,
                          .frequency = model_.frequency,
                          .stage = model_.stage,
                          .module = model_.module};
  for (const Tensor& input : inputs) instruction.inputs.push_back(IdOf(input));
  Tensors outputs;
  for (TensorType& type : types) {
    outputs.push_back(TensorOf(instruction.outputs.emplace_back(program_.Add({std::move(type)}))));
  }
  program_.instructions.push_back(std::move(instruction));
  return outputs;
}

}  // namespace lockstep::ir
