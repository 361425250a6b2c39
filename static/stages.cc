#include "static/stages.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/strings/str_join.h"
#include "ops/broadcast_weight.h"
#include "ops/scopes.h"
#include "ops/split_weights.h"
#include "static/tracer.h"

namespace lockstep {
namespace {

// The instructions from one block's first weight up to the next block's.
struct Unit {
  std::string block;
  double cost = 0;
  std::vector<const Storage*> visits;  // As the tracer counts them.
};

// In multiply-adds. The ops that want 16 bits are the products.
double CostOf(const ir::Program& program, const ir::Instruction& instruction) {
  if (instruction.op->kernel == nullptr || instruction.outputs.empty()) return 0;
  const auto elements =
      static_cast<double>(NumElements(program.values[instruction.outputs[0]].type.shape).value());
  if (instruction.op->amp != AmpClass::kLow) return 16 * elements;
  const Operands in = program.OperandsOf(instruction);
  const bool attends = in.size() > 3;
  return elements *
         static_cast<double>(attends ? 2 * in[1].shape[1].value() : in[0].shape.back().value());
}

std::vector<Unit> FindUnits(const ir::Traced& traced) {
  std::vector<Unit> units;
  std::vector<const Storage*> last;
  for (const ir::Instruction& instruction : traced.program.instructions) {
    std::vector<const Storage*> weights;
    for (const ir::ValueId id : instruction.inputs) {
      if (id == ir::kAbsent || traced.program.values[id].kind != StateKind::kParameter) continue;
      weights.push_back(&StorageOf(traced.state.at(traced.program.values[id].name)));
    }
    if (!weights.empty()) {
      const std::string block = BlockOf(weights[0]->name);
      if (units.empty() || units.back().block != block) units.push_back({block});
      std::ranges::copy_if(
          weights, std::back_inserter(units.back().visits),
          [&](const Storage* weight) { return std::ranges::count(last, weight) == 0; });
      last = weights;
    }
    if (!units.empty()) units.back().cost += CostOf(traced.program, instruction);
  }
  Require(!units.empty(), "the function uses no weight, so it cannot be cut into stages");
  return units;
}

// The first unit of each stage, with the least sum of squared costs.
std::vector<size_t> Balance(const std::vector<Unit>& units, int stages) {
  std::vector<double> before(units.size() + 1);
  for (size_t i = 0; i < units.size(); ++i) before[i + 1] = before[i] + units[i].cost + 1;
  // For the units from i on, in so many stages.
  std::vector<std::vector<double>> least(stages + 1, std::vector(before.size(), HUGE_VAL));
  std::vector<std::vector<size_t>> ends(stages + 1, std::vector<size_t>(before.size()));
  least[0].back() = 0;
  for (int left = 1; left <= stages; ++left) {
    for (size_t i = 0; i < before.size(); ++i) {
      for (size_t end = i; end < before.size(); ++end) {
        const double total =
            (before[end] - before[i]) * (before[end] - before[i]) + least[left - 1][end];
        if (total > least[left][i]) continue;
        least[left][i] = total;
        ends[left][i] = end;
      }
    }
  }
  std::vector<size_t> starts = {0};
  for (int left = stages; left > 1; --left) starts.push_back(ends[left][starts.back()]);
  return starts;
}

std::vector<size_t> FindStarts(const std::vector<Unit>& units,
                               const std::vector<std::string>& names, int stages) {
  Require(names.size() + 1 == stages, stages, " stages need ", stages - 1,
          " places to begin at, not ", names.size());
  std::vector<size_t> starts = {0};
  for (const std::string& name : names) {
    const auto rest = units.begin() + static_cast<int64_t>(starts.back()) + 1;
    const auto found = std::find_if(rest, units.end(), [&](const Unit& unit) {
      return (unit.block + ".").starts_with(name + ".");
    });
    if (found == units.end()) {
      Fail("no stage can begin at '", name, "'; the places that are left are: ",
           absl::StrJoin(rest, units.end(), ", ",
                         [](std::string* out, const Unit& unit) { *out += unit.block; }));
    }
    starts.push_back(found - units.begin());
  }
  return starts;
}

}  // namespace

std::vector<std::string> AssignStages(const Tensors& weights, const TensorFunction& forward,
                                      const TensorMap& example, const StageOptions& options) {
  const int ranks = distributed::Group(distributed::Axis::kPipeline).size();
  Require(options.stages_per_rank >= 1, "a rank needs at least one stage");
  if (ranks == 1) return {};
  for (const Tensor& weight : weights) {
    const Storage& storage = StorageOf(weight);
    Require(storage.placement.stages.empty() && !storage.placement.division &&
                storage.sharding_stage == kNotParallel,
            "call AssignStages once, before DivideWeights and DataParallel");
  }
  InputTypes types;
  for (const auto& [name, input] : example) types[name] = input.type();
  const NoGradScope no_grad;
  const ScopedValue no_casts(Context().autocast, nullptr);
  const ir::Traced traced = ir::Trace(forward, types);
  const std::vector<Unit> units = FindUnits(traced);
  const int count = ranks * options.stages_per_rank;
  std::vector<size_t> starts =
      options.starts.empty() ? Balance(units, count) : FindStarts(units, options.starts, count);
  starts.push_back(units.size());

  std::vector<std::string> firsts(count);
  std::map<const Storage*, std::vector<int>> stages;
  std::map<std::string, std::set<int>> blocks;
  for (int stage = 0; stage < count; ++stage) {
    for (size_t i = starts[stage]; i < starts[stage + 1]; ++i) {
      if (i == starts[stage]) firsts[stage] = units[i].block;
      blocks[units[i].block].insert(stage);
      for (const Storage* weight : units[i].visits) stages[weight].push_back(stage);
    }
  }
  const auto map = std::make_shared<StageMap>(StageMap{count});
  for (const auto& [block, users] : blocks) {
    if (users.size() == 1) map->by_block[block] = *users.begin();
  }
  for (const Tensor& weight : weights) PlaceOnStages(weight, stages[&StorageOf(weight)], map);
  return firsts;
}

}  // namespace lockstep
