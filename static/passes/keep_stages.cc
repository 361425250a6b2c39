#include <algorithm>
#include <climits>
#include <ranges>

#include "ops/core/infer.h"
#include "ops/sums/accumulate_ops.h"
#include "static/passes/cut_by_role.h"
#include "static/passes/passes.h"
#include "static/pipeline/messages.h"

namespace lockstep::ir {
namespace {

// Puts each stage's instructions together, and in the backward role, last those that nothing waits
// for.
void OrderByStage(bool defers, StaticProgram& program) {
  const std::vector<Part> parts = CutByRole(program);
  Require(std::ranges::adjacent_find(parts, std::greater_equal(), &Part::role) == parts.end(),
          "a pipeline takes one forward pass, one Backward and one Step, in that order");
  std::vector<int> awaited_below(program.values.size(),
                                 INT_MAX);  // The lowest stage that reads it.
  std::vector<bool> urgent(program.values.size());
  for (const auto& [name, id] : program.outputs) urgent[id] = true;
  for (Instruction& instruction : std::views::reverse(program.instructions)) {
    if (instruction.role != Role::kBackward) continue;
    // Deferring the parts of a weight's gradient would keep the factors of all of them.
    instruction.deferred = defers && !AddsPart(instruction.attrs) &&
                           std::ranges::none_of(instruction.outputs, [&](ValueId id) {
                             return urgent[id] || awaited_below[id] < instruction.stage;
                           });
    for (const ValueId id : instruction.inputs) {
      if (id == kAbsent) continue;
      awaited_below[id] = std::min(awaited_below[id], instruction.stage);
      urgent[id] = urgent[id] || !instruction.deferred;
    }
  }
  std::ranges::stable_sort(program.instructions, {}, [](const Instruction& i) {
    return std::tuple(i.role, i.role == Role::kForward ? i.stage : -i.stage, i.deferred);
  });
}

class Cutter {
 public:
  Cutter(const PipelinePlace& place, StaticProgram& program)
      : place_(place), program_(program), originals_(std::exchange(program.instructions, {})) {}

  void Run() {
    FindMessages();
    for (const Instruction& instruction : originals_) {
      if (instruction.role == Role::kOptimize) ReceiveOutputs();
      if (instruction.role != Role::kOptimize && RankOf(instruction) != place_.rank) continue;
      for (const ValueId id : instruction.inputs) Receive(id, instruction);
      program_.instructions.push_back(instruction);
      for (const ValueId id : instruction.outputs) Send(id, instruction);
    }
    ReceiveOutputs();
  }

 private:
  int RankOf(const Instruction& instruction) const { return instruction.stage % place_.ranks; }

  void FindMessages() {
    const auto need = [&](ValueId id, int rank) {
      const auto found = producers_.find(id);
      if (found != producers_.end() && RankOf(*found->second) != rank) ids_[{id, rank}] = 0;
    };
    for (const Instruction& instruction : originals_) {
      if (instruction.role == Role::kOptimize) break;
      for (const ValueId id : instruction.inputs) need(id, RankOf(instruction));
      for (const ValueId id : instruction.outputs) producers_[id] = &instruction;
    }
    for (const auto& [name, id] : program_.outputs) {
      for (int rank = 0; rank < place_.ranks; ++rank) need(id, rank);
    }
    int64_t next = 0;
    for (auto& [message, id] : ids_) id = next++;
  }

  void Send(ValueId id, const Instruction& producer) {
    for (int rank = 0; rank < place_.ranks; ++rank) {
      if (!ids_.contains({id, rank})) continue;
      program_.instructions.push_back({.op = &SendOp(),
                                       .inputs = {id},
                                       .attrs = {{"id", ids_[{id, rank}]}, {"rank", rank}},
                                       .role = producer.role,
                                       .stage = producer.stage});
    }
  }

  void Receive(ValueId id, const Instruction& reader) {
    const auto message = ids_.extract({id, place_.rank});
    if (message.empty()) return;
    const TensorType& type = program_.values[id].type;
    const Instruction& producer = *producers_.at(id);
    Instruction receive{.op = &ReceiveOp(),
                        .outputs = {id},
                        .attrs = {{"id", message.mapped()},
                                  {"stage", producer.stage},
                                  {"backward", producer.role == Role::kBackward},
                                  DTypeEntry(type.dtype),
                                  {"shape", type.shape}},
                        .role = reader.role,
                        .stage = reader.stage};
    // A schedule orders a stage's backward job after the next stage's, so that is the one to wait.
    const auto deferred = std::ranges::find_if_not(
        std::views::reverse(program_.instructions),
        [&](const Instruction& other) { return other.deferred && other.stage == reader.stage; });
    program_.instructions.insert(deferred.base(), std::move(receive));
  }

  void ReceiveOutputs() {
    for (const auto& [name, id] : program_.outputs) Receive(id, {.stage = place_.stages});
  }

  const PipelinePlace& place_;
  StaticProgram& program_;
  const std::vector<Instruction> originals_;
  std::map<ValueId, const Instruction*> producers_;
  std::map<std::pair<ValueId, int>, int64_t> ids_;  // By value and receiving rank.
};

}  // namespace

void KeepStages(const PipelinePlace& place, StaticProgram& program) {
  OrderByStage(place.defers_weight_gradients, program);
  Cutter(place, program).Run();
}

}  // namespace lockstep::ir
