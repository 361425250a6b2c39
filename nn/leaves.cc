#include "nn/leaves.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "nn/adapter.h"
#include "ops/placement/leaves.h"
#include "ops/state/parameter.h"

namespace lockstep::nn {

const Cut* CutOf(const Tensor& weight, const TensorPlan& plan) {
  const std::string& name = weight.name();
  const auto cut = std::ranges::find_if(plan, [&](const Cut& one) {
    return name.ends_with(one.suffix) && IsNamedBy(name, {one.suffix});
  });
  return cut == plan.end() ? nullptr : &*cut;
}

int64_t CommonHeads(const TensorPlan& plan) {
  int64_t heads = 0;
  for (const Cut& cut : plan) heads = std::gcd(heads, cut.heads);
  return heads;
}

void MarkLeaves(const Tensors& weights, const TensorPlan& plan) {
  const int64_t most = LeavesOfHeads(CommonHeads(plan));
  for (const Tensor& weight : weights) {
    const Cut* cut = weight.rank() == 2 ? CutOf(weight, plan) : nullptr;
    if (cut == nullptr || ParameterOf(weight).placement.division) continue;
    std::optional<AxisLeaves>& leaves = MutableParameterOf(weight).placement.leaves;
    leaves.reset();
    if (cut->axis < 0 || cut->axis > 1 || cut->sections < 1 || cut->heads < 0) continue;
    const int64_t whole = weight.dim(cut->axis).value();
    const int64_t units = cut->heads > 0 ? cut->heads : whole / cut->sections;
    if (units < 2 || most < 2 || whole == 0 || whole % (cut->sections * units) != 0) continue;
    leaves = {
        .axis = cut->axis,
        .count = std::min<int64_t>(most, static_cast<int64_t>(std::bit_floor<uint64_t>(units))),
        .units = units,
        .unit = whole / cut->sections / units,
        .sections = cut->sections};
  }
}

}  // namespace lockstep::nn
