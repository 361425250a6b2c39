#include "static/passes/cut_by_role.h"

#include <algorithm>

namespace lockstep::ir {
namespace {

void HoistForward(StaticProgram& program) {
  const std::vector<ValueId> roots = program.Roots();
  std::vector<bool> late(roots.size());  // Computed or written after the first part.
  std::vector<Instruction> first;
  std::vector<Instruction> rest;
  for (Instruction& instruction : program.instructions) {
    const bool waits =
        !instruction.op->IsPure() || std::ranges::any_of(instruction.inputs, [&](ValueId id) {
          return id != kAbsent && (late[id] || late[roots[id]]);
        });
    if (instruction.role == Role::kForward && (rest.empty() || !waits)) {
      first.push_back(std::move(instruction));
      continue;
    }
    for (const ValueId id : instruction.outputs) late[id] = true;
    for (size_t i = 0; i < instruction.inputs.size(); ++i) {
      const ValueId id = instruction.inputs[i];
      if (id != kAbsent && instruction.op->Writes(i)) late[roots[id]] = true;
    }
    rest.push_back(std::move(instruction));
  }
  std::ranges::move(rest, std::back_inserter(first));
  program.instructions = std::move(first);
}

}  // namespace

std::vector<Part> CutByRole(StaticProgram& program) {
  HoistForward(program);
  std::vector<Part> parts;
  std::set<ValueId> own;
  for (size_t i = 0; i < program.instructions.size(); ++i) {
    const Instruction& instruction = program.instructions[i];
    if (parts.empty() || parts.back().role != instruction.role) {
      parts.push_back({instruction.role, i});
      own.clear();
    }
    parts.back().end = i + 1;
    for (const ValueId id : instruction.inputs) {
      if (id != kAbsent && program.values[id].source != Source::kState && !own.contains(id)) {
        parts.back().takes.insert(id);
      }
    }
    own.insert(instruction.outputs.begin(), instruction.outputs.end());
  }
  return parts;
}

}  // namespace lockstep::ir
