#include "ops/state/update_inputs.h"
#include "ops/state/weight_copy.h"
#include "static/passes/passes.h"

namespace lockstep::ir {
namespace {

std::vector<bool> WrittenOutsideUpdates(const StaticProgram& program) {
  const std::vector<ValueId> roots = program.Roots();
  std::vector<bool> written(roots.size());
  for (const Instruction& instruction : program.instructions) {
    for (size_t i = 0; i < instruction.inputs.size() && !IsUpdate(*instruction.op); ++i) {
      const ValueId id = instruction.inputs[i];
      if (id != kAbsent && instruction.op->Writes(i)) written[roots[id]] = true;
    }
  }
  return written;
}

}  // namespace

void KeepWeightCopies(StaticProgram& program) {
  const std::vector<bool> written = WrittenOutsideUpdates(program);
  std::map<ValueId, ValueId> copies;   // By weight.
  std::map<ValueId, ValueId> removed;  // The copy, by the result of a cast.
  for (const Instruction& instruction : program.instructions) {
    if (instruction.op != &CastWeightOp()) continue;
    const ValueId weight = instruction.inputs[0];
    const TensorType type = program.values[instruction.outputs[0]].type;
    if (program.values[weight].source != Source::kState || written[weight]) continue;
    if (!copies.contains(weight)) {
      const int zero_stage = program.values[weight].zero_stage;
      copies[weight] = program.Add({.type = type,
                                    .source = Source::kState,
                                    .name = CopyName(program.values[weight].name, type.dtype),
                                    .kind = StateKind::kCopy,
                                    .split = zero_stage == 3,
                                    .zero_stage = zero_stage});
    }
    if (program.values[copies[weight]].type == type)
      removed[instruction.outputs[0]] = copies[weight];
  }
  std::erase_if(program.instructions, [&](const Instruction& instruction) {
    return instruction.op == &CastWeightOp() && removed.contains(instruction.outputs[0]);
  });
  const auto replace = [&](ValueId& id) {
    if (const auto found = removed.find(id); found != removed.end()) id = found->second;
  };
  for (Instruction& instruction : program.instructions) {
    for (ValueId& id : instruction.inputs) replace(id);
    if (IsUpdate(*instruction.op) && copies.contains(instruction.inputs[kWeight])) {
      instruction.inputs[kWeightCopy] = copies[instruction.inputs[kWeight]];
    }
  }
  for (auto& [name, id] : program.outputs) replace(id);
}

}  // namespace lockstep::ir
