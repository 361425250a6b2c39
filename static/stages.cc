#include "static/stages.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/strings/str_join.h"
#include "ops/scopes.h"
#include "ops/state/split_weights.h"
#include "parallel/replicas.h"
#include "static/tracer.h"

namespace lockstep {
namespace {

// The instructions from one block's first weight up to the next block's.
struct StageUnit {
  std::string block;
  double cost = 0;
  std::vector<const Parameter*> visits;  // As the tracer counts them.
};

// In multiply-adds. An op that counts no arithmetic waits for memory, and costs 16 for an element.
double CostOf(const ir::StaticProgram& program, const ir::Instruction& instruction) {
  const OpDef& op = *instruction.op;
  if (op.IsView() || instruction.outputs.empty()) return 0;
  const std::vector<kernels::Array> out = program.ArraysOf(instruction.outputs, {});
  if (op.flops == nullptr) return 16 * static_cast<double>(out[0].size());
  const std::vector<kernels::Array> in = program.ArraysOf(instruction.inputs, {});
  return op.flops({kernels::BackendFor(Device::kCpu), in, out, instruction.attrs}) / 2;
}

std::vector<StageUnit> FindUnits(const ir::Traced& traced) {
  std::vector<StageUnit> units;
  std::vector<const Parameter*> last;
  for (const ir::Instruction& instruction : traced.program.instructions) {
    std::vector<const Parameter*> weights;
    for (const ir::ValueId id : instruction.inputs) {
      if (id == ir::kAbsent || traced.program.values[id].kind != StateKind::kParameter) continue;
      weights.push_back(&ParameterOf(traced.state.at(traced.program.values[id].name)));
    }
    if (!weights.empty()) {
      const std::string block = BlockOf(weights[0]->name);
      if (units.empty() || units.back().block != block) units.push_back({block});
      std::ranges::copy_if(
          weights, std::back_inserter(units.back().visits),
          [&](const Parameter* weight) { return std::ranges::count(last, weight) == 0; });
      last = weights;
    }
    if (!units.empty()) units.back().cost += CostOf(traced.program, instruction);
  }
  Require(!units.empty(), "the function uses no weight, so it cannot be cut into stages");
  return units;
}

// The first unit of each stage, with the least sum of squared costs.
std::vector<size_t> Balance(const std::vector<StageUnit>& units, int stages) {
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

std::vector<size_t> FindStarts(const std::vector<StageUnit>& units,
                               const std::vector<std::string>& names, int stages) {
  Require(names.size() + 1 == stages, stages, " stages need ", stages - 1,
          " places to begin at, not ", names.size());
  std::vector<size_t> starts = {0};
  for (const std::string& name : names) {
    const auto rest = units.begin() + static_cast<int64_t>(starts.back()) + 1;
    const auto found = std::find_if(rest, units.end(), [&](const StageUnit& unit) {
      return (unit.block + ".").starts_with(name + ".");
    });
    if (found == units.end()) {
      Fail("no stage can begin at '", name, "'; the places that are left are: ",
           absl::StrJoin(rest, units.end(), ", ",
                         [](std::string* out, const StageUnit& unit) { *out += unit.block; }));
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
    const Parameter& parameter = ParameterOf(weight);
    Require(parameter.placement.stages.empty() && !parameter.placement.division &&
                parameter.zero_stage == kNotParallel,
            "call Parallelize once, or AssignStages once before DivideWeights and DataParallel");
  }
  InputTypes types;
  for (const auto& [name, input] : example) types[name] = input.type();
  const NoGradScope no_grad;
  const ScopedValue no_casts(Context().autocast, nullptr);
  const ir::Traced traced = ir::Trace(forward, types);
  const std::vector<StageUnit> units = FindUnits(traced);
  const int count = ranks * options.stages_per_rank;
  std::vector<size_t> starts =
      options.starts.empty() ? Balance(units, count) : FindStarts(units, options.starts, count);
  starts.push_back(units.size());

  std::vector<std::string> firsts(count);
  std::map<const Parameter*, std::vector<int>> stages;
  std::map<std::string, std::set<int>> blocks;
  for (int stage = 0; stage < count; ++stage) {
    for (size_t i = starts[stage]; i < starts[stage + 1]; ++i) {
      if (i == starts[stage]) firsts[stage] = units[i].block;
      blocks[units[i].block].insert(stage);
      for (const Parameter* weight : units[i].visits) stages[weight].push_back(stage);
    }
  }
  const auto map = std::make_shared<StageMap>(StageMap{count});
  for (const auto& [block, users] : blocks) {
    if (users.size() == 1) map->by_block[block] = *users.begin();
  }
  for (const Tensor& weight : weights) PlaceOnStages(weight, stages[&ParameterOf(weight)], map);
  return firsts;
}

}  // namespace lockstep
