#include "static/exec/memory_plan.h"

#include <algorithm>

#include "core/memory/buffer.h"
#include "core/memory/free_list.h"

namespace lockstep::ir {

namespace {

// Whether the instruction's output may take the place of `root`: wherever it reads that memory, it
// must read the very element that it is about to write.
bool MayOverwrite(const StaticProgram& program, const MemoryPlan& plan,
                  const Instruction& instruction, ValueId root) {
  const TensorType& output = program.values[instruction.outputs[0]].type;
  for (size_t i = 0; i < instruction.inputs.size(); ++i) {
    const ValueId id = instruction.inputs[i];
    if (id == kAbsent || plan.roots[id] != root) continue;
    if (!instruction.op->Has(instruction.op->overwritable, i) || plan.starts[id] != 0 ||
        program.values[id].type != output)
      return false;
  }
  return true;
}

}  // namespace

MemoryPlan PlanMemory(const StaticProgram& program, const DimValues& lengths) {
  const size_t count = program.values.size();
  MemoryPlan plan{program.Roots(), std::vector<int64_t>(count),
                  std::vector(count, MemoryPlan::kOutside)};

  std::vector<const Instruction*> last_use(count);
  for (const Instruction& instruction : program.instructions) {
    if (instruction.op->IsView()) {
      const ValueId base = instruction.inputs[0];
      plan.starts[instruction.outputs[0]] =
          plan.starts[base] +
          ViewStart(instruction.attrs) * SizeOf(program.values[base].type.dtype);
    }
    for (const auto* ids : {&instruction.inputs, &instruction.outputs}) {
      for (const ValueId id : *ids) {
        if (id != kAbsent) last_use[plan.roots[id]] = &instruction;
      }
    }
  }
  for (const auto& [name, id] : program.outputs) last_use[plan.roots[id]] = nullptr;

  constexpr int64_t kLimit = int64_t{1} << 60;
  FreeList<int64_t> free;
  free.Give(0, kLimit);
  std::vector<int64_t> sizes(count);  // Zero unless the value is in the arena now.
  for (const Instruction& instruction : program.instructions) {
    for (const ValueId id : instruction.outputs) {
      if (plan.roots[id] != id || last_use[id] == nullptr) continue;
      const TensorType& type = program.values[id].type;
      const int64_t bytes = TensorType{type.dtype, ToShape(Evaluate(type.shape, lengths))}.bytes();
      sizes[id] = RoundUp(std::clamp<int64_t>(bytes, 1, kLimit), kBufferAlignment);
      const auto spent = std::ranges::find_if(instruction.inputs, [&](ValueId input) {
        const ValueId root = input == kAbsent ? input : plan.roots[input];
        return id == instruction.outputs[0] && root != kAbsent && last_use[root] == &instruction &&
               sizes[root] == sizes[id] && MayOverwrite(program, plan, instruction, root);
      });
      if (spent != instruction.inputs.end()) {
        plan.offsets[id] = plan.offsets[plan.roots[*spent]];
        sizes[plan.roots[*spent]] = 0;
        continue;
      }
      const std::optional<int64_t> offset = free.Take(sizes[id]);
      if (!offset) Fail("out of memory: there is no room for ", type);
      plan.offsets[id] = *offset;
      plan.arena_bytes = std::max(plan.arena_bytes, *offset + sizes[id]);
    }
    for (const auto* ids : {&instruction.inputs, &instruction.outputs}) {
      for (const ValueId id : *ids) {
        const ValueId root = id == kAbsent ? id : plan.roots[id];
        if (root != kAbsent && last_use[root] == &instruction && sizes[root] != 0) {
          free.Give(plan.offsets[root], std::exchange(sizes[root], 0));
        }
      }
    }
  }
  return plan;
}

}  // namespace lockstep::ir
