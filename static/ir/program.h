// The static program: SSA instructions over inputs and state. Private to the framework.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "ops/core/op.h"
#include "ops/core/runtime.h"
#include "ops/state/parameter.h"

namespace lockstep::ir {

// An index into StaticProgram::values.
using ValueId = int;
inline constexpr ValueId kAbsent = -1;

// The input that carries the step's key to random ops. The StepScope supplies it.
inline constexpr std::string_view kStepKey = ".step_key";

inline constexpr std::string_view kShardSuffix = ".shard";

enum class Source : uint8_t { kInput, kState, kResult };
enum class Frequency : uint8_t { kMicroBatch, kStep };

inline constexpr std::array<std::string_view, 3> kRoleNames = {"forward", "backward", "optimize"};
inline constexpr std::array<std::string_view, 5> kStateKindNames = {
    "constant", "parameter", "optimizer", "gradient", "copy"};

struct Value {
  TensorType type;
  Source source = Source::kResult;
  std::string name;                       // Of an input or state.
  StateKind kind = StateKind::kConstant;  // Of state.

  // Where state lives. Passes replace the uses of a split value by those of NAME.shard.
  bool offloaded = false;
  bool split = false;
  int zero_stage = kNotParallel;
};

// A result is written once. State changes only as an input that the op's record says it writes.
struct Instruction {
  const OpDef* op = nullptr;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Attrs attrs;
  Role role = Role::kForward;
  Frequency frequency = Frequency::kMicroBatch;
  int stage = 0;
  std::string module;
  ValueId recomputed_from = kAbsent;  // The first output of the instruction that this repeats.
  std::vector<int> regions;           // The calls of Recompute around it, the outermost first.
  bool deferred = false;  // In the backward role: no other stage waits for it, and it runs apart.
};

// A pipeline runs each of these groups of instructions as a job of its own.
inline bool InOneJob(const Instruction& a, const Instruction& b) {
  return a.role == b.role && a.stage == b.stage && a.deferred == b.deferred;
}

struct StaticProgram {
  ValueId Add(Value value) {
    values.push_back(std::move(value));
    return static_cast<ValueId>(values.size()) - 1;
  }

  Operands OperandsOf(const Instruction& instruction) const {
    Operands operands;
    for (const ValueId id : instruction.inputs) {
      operands.types.push_back(id == kAbsent ? nullptr : &values[id].type);
    }
    return operands;
  }

  // With no data yet.
  std::vector<kernels::Array> ArraysOf(const std::vector<ValueId>& ids,
                                       const DimValues& lengths) const {
    std::vector<kernels::Array> arrays(ids.size());
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] != kAbsent)
        arrays[i] = {nullptr, values[ids[i]].type.dtype,
                     Evaluate(values[ids[i]].type.shape, lengths)};
    }
    return arrays;
  }

  // For each value: itself, or the value that it is a view of.
  std::vector<ValueId> Roots() const {
    std::vector<ValueId> roots(values.size());
    std::iota(roots.begin(), roots.end(), 0);
    for (const Instruction& instruction : instructions) {
      if (instruction.op->IsView()) roots[instruction.outputs[0]] = roots[instruction.inputs[0]];
    }
    return roots;
  }

  // For each value. An output of the program has a null reader.
  std::vector<std::vector<Instruction*>> Readers() {
    std::vector<std::vector<Instruction*>> readers(values.size());
    for (Instruction& instruction : instructions) {
      for (const ValueId id : instruction.inputs) {
        if (id != kAbsent) readers[id].push_back(&instruction);
      }
    }
    for (const auto& [name, id] : outputs) readers[id].push_back(nullptr);
    return readers;
  }

  // Removes the instructions whose op a pass has taken away. A recomputation forgets its original
  // if that is gone, or has become another op.
  void Compact() {
    std::erase_if(instructions, [](const Instruction& one) { return one.op == nullptr; });
    std::vector<const OpDef*> ops(values.size());
    for (Instruction& instruction : instructions) {
      ValueId& original = instruction.recomputed_from;
      if (original != kAbsent && ops[original] != instruction.op) original = kAbsent;
      for (const ValueId id : instruction.outputs) ops[id] = instruction.op;
    }
  }

  bool WritesState() const {
    return std::ranges::any_of(instructions, [](const Instruction& i) {
      return i.op->writes != 0 && !i.op->writes_callers_input;
    });
  }

  // Without the step's key.
  InputTypes Inputs() const {
    InputTypes inputs;
    for (const Value& value : values) {
      if (value.source == Source::kInput && value.name != kStepKey) inputs[value.name] = value.type;
    }
    return inputs;
  }

  std::vector<Value> values;
  std::vector<Instruction> instructions;  // In the order that they run.
  std::map<std::string, ValueId> outputs;
  int64_t micro_batches = 1;  // In a step.
};

}  // namespace lockstep::ir
