#include "nn/tensor_parallel.h"

#include "absl/strings/str_join.h"
#include "core/error.h"
#include "nn/leaves.h"
#include "ops/state/parameter.h"
#include "parallel/replicas.h"
#include "parallel/tensor/divide.h"

namespace lockstep::nn {
namespace {

using distributed::Axis;
using distributed::Group;

void CheckHeads(const TensorPlan& plan, int degree) {
  const int64_t heads = CommonHeads(plan);
  if (heads % degree == 0) return;
  std::vector<int64_t> degrees;
  for (int64_t candidate = 1; candidate <= heads; ++candidate) {
    if (heads % candidate == 0) degrees.push_back(candidate);
  }
  Fail("a tensor degree of ", degree, " does not divide the model's attention heads; use one of ",
       absl::StrJoin(degrees, ", "), ". Key-value heads count too");
}

}  // namespace

void DivideWeights(const Tensors& weights, const TensorPlan& plan) {
  MarkLeaves(weights, plan);
  if (Group(Axis::kTensor).size() == 1) return;
  CheckHeads(plan, Group(Axis::kTensor).size());
  std::vector<std::optional<Division>> divisions;
  for (const Tensor& weight : weights) {
    WithContext("dividing '" + weight.name() + "'", [&] {
      const Parameter& parameter = ParameterOf(weight);
      Require(weight.impl().is_parameter && !parameter.placement.division &&
                  parameter.zero_stage == kNotParallel,
              "it must be a module's parameter that no Parallelize, DivideWeights or DataParallel "
              "has taken");
      const Cut* cut = CutOf(weight, plan);
      divisions.push_back(cut == nullptr ? std::nullopt
                                         : std::optional(DivisionFor(weight, cut->axis, cut->heads,
                                                                     cut->sections)));
    });
  }
  for (size_t i = 0; i < weights.size(); ++i) {
    if (const std::optional<Division>& division = divisions[i]) {
      Divide(weights[i], *division);
    } else {
      BroadcastWeight(weights[i], Axis::kTensor);
    }
  }
}

}  // namespace lockstep::nn
