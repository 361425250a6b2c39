#include <algorithm>

#include "ops/state/collectives.h"
#include "ops/state/split_weights.h"
#include "static/passes/passes.h"
#include "static/passes/rewriter.h"

namespace lockstep::ir {
namespace {

// Consecutive reads of one block's weights.
struct Visit {
  std::string block;
  size_t first;  // The instruction that begins it.
  int fences;    // How many came before. No gather may pass an update, or a pipeline job's end.
  std::vector<ValueId> weights;
  Tensors gathered;
};

std::vector<Visit> FindVisits(const StaticProgram& program) {
  std::vector<Visit> visits;
  const bool pipelined = distributed::Group(distributed::Axis::kPipeline).size() > 1;
  int fences = 0;
  for (size_t at = 0; at < program.instructions.size(); ++at) {
    const Instruction& instruction = program.instructions[at];
    fences += instruction.role == Role::kOptimize ||
              (pipelined && at > 0 && !InOneJob(program.instructions[at - 1], instruction));
    for (size_t i = 0; i < instruction.inputs.size(); ++i) {
      const ValueId id = instruction.inputs[i];
      if (id == kAbsent || !program.values[id].split) continue;
      Require(!instruction.op->Writes(i), "only an optimizer can write the sharded '",
              program.values[id].name, "'");
      const std::string block = BlockOf(program.values[id].name);
      if (visits.empty() || visits.back().block != block || visits.back().fences != fences) {
        visits.push_back({block, at, fences});
      }
      if (std::ranges::count(visits.back().weights, id) == 0) visits.back().weights.push_back(id);
    }
  }
  return visits;
}

}  // namespace

void GatherSplitWeights(StaticProgram& program) {
  std::vector<Visit> visits = FindVisits(program);
  Rewriter rewriter(program);
  const auto start = [&](Visit& visit) {
    Tensors shards;
    std::vector<Shape> shapes;
    for (const ValueId id : visit.weights) {
      shards.push_back(rewriter.HeldPart(id));
      shapes.push_back(program.values[id].type.shape);
    }
    visit.gathered = StartGather(shards, shapes, visit.block);
  };
  std::map<ValueId, ValueId> wholes;
  size_t next = 0;
  for (size_t at = 0; at < rewriter.originals().size(); ++at) {
    Instruction instruction = rewriter.originals()[at];
    rewriter.Follow(instruction);
    while (next < visits.size() && visits[next].first == at) {
      Visit& visit = visits[next++];
      if (visit.gathered.empty()) start(visit);
      if (next < visits.size() && visits[next].fences == visit.fences) start(visits[next]);
      WaitFor(visit.gathered);
      for (size_t i = 0; i < visit.weights.size(); ++i)
        wholes[visit.weights[i]] = Rewriter::IdOf(visit.gathered[i]);
    }
    for (ValueId& id : instruction.inputs) {
      if (const auto found = wholes.find(id); found != wholes.end()) id = found->second;
    }
    program.instructions.push_back(std::move(instruction));
  }
}

}  // namespace lockstep::ir
