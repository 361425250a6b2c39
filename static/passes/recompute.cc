#include <algorithm>
#include <set>

#include "static/passes/passes.h"

namespace lockstep::ir {
namespace {

// A region ends with its stage, so what a stage has received is kept and never sent again.
size_t SharedDepth(const Instruction& a, const Instruction& b) {
  if (a.stage != b.stage) return 0;
  return std::ranges::mismatch(a.regions, b.regions).in1 - a.regions.begin();
}

// An instruction has one clone for each depth of nesting, so that recomputing an outer region does
// not make an inner one's values stay. Depth zero is the original.
class Cloner {
 public:
  explicit Cloner(StaticProgram& program)
      : program_(program),
        originals_(std::move(program.instructions)),
        producers_(program.values.size()),
        depths_(program.values.size()) {}

  void Run(const std::vector<ValueId>& roots) {
    FindDepths(roots);
    program_.instructions.clear();
    for (Instruction instruction : originals_) {
      for (ValueId& id : instruction.inputs) {
        if (id == kAbsent || instruction.role != Role::kBackward) continue;
        Clone({id, depths_[id]});
        id = Version({id, depths_[id]});
      }
      instruction.regions.clear();
      program_.instructions.push_back(std::move(instruction));
    }
  }

 private:
  using Wanted = std::pair<ValueId, size_t>;  // A value, and a depth.

  void FindDepths(const std::vector<ValueId>& roots) {
    std::set<ValueId> unstable;  // State that may change between the two passes.
    for (const Instruction& instruction : originals_) {
      for (size_t i = 0; i < instruction.inputs.size() && instruction.role == Role::kForward; ++i) {
        const ValueId id = instruction.inputs[i];
        if (id != kAbsent && instruction.op->Writes(i)) unstable.insert(roots[id]);
      }
    }
    for (const Instruction& instruction : originals_) {
      if (instruction.role != Role::kForward) continue;
      bool repeatable = instruction.op->IsPure();
      for (const ValueId id : instruction.inputs) {
        if (id == kAbsent) continue;
        repeatable = repeatable && !unstable.contains(roots[id]);
        if (producers_[id])
          depths_[id] = std::min(depths_[id], SharedDepth(*producers_[id], instruction));
      }
      if (!repeatable) continue;
      for (const ValueId id : instruction.outputs) {
        producers_[id] = &instruction;
        depths_[id] = instruction.regions.size();
      }
    }
  }

  // The version of `input` that the clone of `user` at `depth` reads.
  Wanted InputOf(const Instruction& user, size_t depth, ValueId input) const {
    const Instruction* producer = input == kAbsent ? nullptr : producers_[input];
    return {input, producer ? std::min(depth, SharedDepth(*producer, user)) : 0};
  }

  ValueId Version(const Wanted& wanted) const {
    return wanted.second == 0 ? wanted.first : clones_.at(wanted);
  }

  void Clone(const Wanted& goal) {
    std::set<std::pair<const Instruction*, size_t>> missing;  // In the forward pass's order.
    for (std::vector<Wanted> stack = {goal}; !stack.empty();) {
      const auto [id, depth] = stack.back();
      stack.pop_back();
      if (depth == 0 || clones_.contains({id, depth})) continue;
      const Instruction& producer = *producers_[id];
      if (!missing.emplace(&producer, depth).second) continue;
      for (const ValueId input : producer.inputs) stack.push_back(InputOf(producer, depth, input));
    }
    for (const auto& [original, depth] : missing) {
      Instruction clone = *original;
      clone.role = Role::kBackward;
      clone.recomputed_from = original->outputs[0];
      clone.regions.clear();
      for (ValueId& id : clone.inputs) id = Version(InputOf(*original, depth, id));
      for (ValueId& id : clone.outputs) {
        const ValueId fresh = program_.Add(program_.values[id]);
        clones_[{std::exchange(id, fresh), depth}] = fresh;
      }
      program_.instructions.push_back(std::move(clone));
    }
  }

  StaticProgram& program_;
  const std::vector<Instruction> originals_;
  std::vector<const Instruction*> producers_;  // Null unless it can be repeated.
  std::vector<size_t> depths_;                 // How many regions hold a value and all its uses.
  std::map<Wanted, ValueId> clones_;
};

}  // namespace

void RecomputeRegions(StaticProgram& program) {
  const std::vector<ValueId> roots = program.Roots();
  Cloner(program).Run(roots);
}

}  // namespace lockstep::ir
