#include "static/passes/passes.h"

namespace lockstep::ir {
namespace {

void Drop(bool (*keeps_input)(const Value&), StaticProgram& program) {
  const auto for_each_id = [&](const auto& visit) {
    for (Instruction& instruction : program.instructions) {
      std::ranges::for_each(instruction.inputs, visit);
      std::ranges::for_each(instruction.outputs, visit);
      visit(instruction.recomputed_from);
    }
    for (auto& [name, id] : program.outputs) visit(id);
  };
  std::vector<bool> used(program.values.size());
  for_each_id([&](ValueId id) {
    if (id != kAbsent) used[id] = true;
  });
  std::vector<Value> values = std::exchange(program.values, {});
  std::vector<ValueId> renumbered(values.size());
  for (size_t id = 0; id < values.size(); ++id) {
    if (used[id] || (values[id].source == Source::kInput && keeps_input(values[id])))
      renumbered[id] = program.Add(std::move(values[id]));
  }
  for_each_id([&](ValueId& id) {
    if (id != kAbsent) id = renumbered[id];
  });
}

}  // namespace

void DropUnusedValues(StaticProgram& program) {
  Drop([](const Value& /*input*/) { return true; }, program);
}

void DropUnusedInputs(StaticProgram& program) {
  Drop([](const Value& /*input*/) { return false; }, program);
}

void DropUnusedData(StaticProgram& program) {
  Drop([](const Value& input) { return NumElements(input.type.shape) == 0; }, program);
}

}  // namespace lockstep::ir
