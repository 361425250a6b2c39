#include <algorithm>
#include <ranges>

#include "static/passes/passes.h"

namespace lockstep::ir {

void RemoveDeadCode(StaticProgram& program) {
  std::vector<bool> needed(program.values.size());
  for (const auto& [name, id] : program.outputs) needed[id] = true;
  const auto is_dead = [&](const Instruction& instruction) {
    return instruction.op->IsPure() &&
           std::ranges::none_of(instruction.outputs, [&](ValueId id) { return needed[id]; });
  };
  for (const Instruction& instruction : std::views::reverse(program.instructions)) {
    if (is_dead(instruction)) continue;
    for (const ValueId id : instruction.inputs) {
      if (id != kAbsent) needed[id] = true;
    }
  }
  for (Instruction& instruction : program.instructions) {
    if (instruction.recomputed_from != kAbsent && !needed[instruction.recomputed_from]) {
      instruction.recomputed_from = kAbsent;
    }
  }
  std::erase_if(program.instructions, is_dead);
}

}  // namespace lockstep::ir
