#include "parallel/gradients.h"

#include <algorithm>
#include <set>

#include "distributed/buckets.h"
#include "distributed/ordered_sums.h"
#include "ops/core/runtime.h"
#include "ops/sums/accumulator.h"
#include "parallel/expert_ranks.h"

namespace lockstep {
namespace {

using distributed::Axis;
using distributed::SpanOf;

std::vector<int> RanksIn(const Attrs& attrs, std::string_view name) {
  std::vector<int> ranks;
  for (const Dim& rank : attrs.Dims(name)) ranks.push_back(static_cast<int>(rank.value()));
  return ranks;
}

const OpDef& kSumOverStages = DefineOp({
    .name = "sum_over_stages",
    .inputs = 2,
    .writes = Inputs(0, 1),
    .elementwise = Inputs(0),
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      CheckGradientSum(in, 0);
      Require(!RanksIn(attrs, "sources").empty() &&
                  std::ranges::includes(RanksIn(attrs, "holders"), RanksIn(attrs, "sources")),
              "the gradient must come from ranks that hold the weight");
      return {};
    },
    .kernel =
        [](const Call& c) {
          for (const kernels::Array& array : c.in) {
            distributed::SumAmong(SpanOf(array), RanksIn(c.attrs, "sources"),
                                  RanksIn(c.attrs, "holders"), c.attrs.String("name"));
          }
        },
    .sends =
        [](const Call& c) {
          const int64_t copies = std::ranges::count(RanksIn(c.attrs, "sources"),
                                                    distributed::Group(Axis::kPipeline).rank()) *
                                 (std::ssize(c.attrs.Dims("holders")) - 1);
          return static_cast<double>(copies * SpanOf(c.in[0]).bytes());
        },
});

void SumOverStages(const Accumulator& gradient, const Parameter& weight) {
  const std::vector<int> holders = weight.placement.Holders();
  if (holders.size() == 1 || !weight.placement.IsHeld()) return;
  const std::vector<int> sources = RanksOfStages({gradient.stages.begin(), gradient.stages.end()});
  ApplyAll(kSumOverStages, {gradient.sum, gradient.status},
           {{"sources", Shape(sources.begin(), sources.end())},
            {"holders", Shape(holders.begin(), holders.end())},
            {"name", weight.name}});
}

}  // namespace

void FinishGradients(const Tensors& weights) {
  std::set<const Reducer*> finished;
  for (const Tensor& weight : weights) {
    if (!weight.requires_grad()) continue;
    const std::shared_ptr<Node> leaf = EdgeOf(weight).node;
    const Accumulator& gradient = CurrentRuntime().AccumulatorOf(leaf);
    if (gradient.reducer && finished.insert(gradient.reducer.get()).second)
      gradient.reducer->Finish();
    if (gradient.terms == 0) continue;
    SumOverStages(gradient, ParameterOf(weight));
    // In a trace, the data_parallel pass does the reducer's work.
    Require(leaf->parameter->gradient.reducer || gradient.reduced ||
                ParameterOf(weight).placement.expert_rank ||
                distributed::Group(Axis::kData).size() == 1,
            "the gradient of '", weight.name(),
            "' is this rank's alone; call Parallelize on the model, or FusedAllReduceGradients");
  }
  SumExpertGradients(weights);
}

}  // namespace lockstep
