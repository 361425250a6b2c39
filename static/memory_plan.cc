#include "static/memory_plan.h"

#include <algorithm>

#include "core/buffer.h"
#include "core/free_list.h"

namespace lockstep::ir {

MemoryPlan PlanMemory(const Program& program, const DimValues& lengths) {
  const size_t count = program.values.size();
  MemoryPlan plan{program.Roots(), std::vector<int64_t>(count),
                  std::vector(count, MemoryPlan::kOutside)};

  std::vector<const Instruction*> last_use(count);
  for (const Instruction& instruction : program.instructions) {
    if (instruction.op->kernel == nullptr) {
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
