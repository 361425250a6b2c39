#include "ops/sums/spread_experts_grad.h"

#include "ops/core/infer.h"
#include "ops/experts/expert_kernels.h"
#include "ops/experts/expert_ring.h"
#include "ops/math/linear_part.h"
#include "ops/sums/accumulate_ops.h"

namespace lockstep {
namespace {

// The places of the values. A weight's sum and status are the two before it.
constexpr size_t kTriple = 3;
enum SpreadInput : uint8_t {
  kRows = 2,
  kRowGradients = 5,
  kScales = 8,
  kStarts = 11,
  kLossScale = 14,
  kFirstWeight = 17
};

Types InferSpreadGradients(const Operands& in, const Attrs& attrs) {
  Require(in.size() > kFirstWeight && in.has(kRows) && in.has(kRowGradients) && in.has(kScales) &&
              in.has(kStarts),
          "it takes rows, their gradients, their scales, their starts and weights");
  CheckExpertRows(in[kRows], in[kScales], in[kStarts], attrs);
  RequireType("the rows' gradients", in[kRowGradients], in[kRows]);
  if (in.has(kLossScale)) RequireType("the loss scale", in[kLossScale], {DType::kF32, {}});
  std::vector<const TensorType*> weights;
  for (size_t i = kFirstWeight; i < in.size(); i += kTriple) {
    weights.push_back(in.types[i]);
    if (!in.has(i - 2)) continue;
    Require(in.has(i - 1) && in.has(i), "a sum needs its status and its weight");
    RequireFloat(in[i]);
    CheckContribution(in, i - 2, attrs, NumElements(in[i].shape));
  }
  CheckExpertRanks(in[kStarts], CheckExpertWeights(weights, in[kRows], attrs), attrs);
  return {in[kRows], in[kScales]};
}

// No rank kept the gate and the up projection of another's rows, so they are computed again.
void ServeGradients(const Call& c, const ExpertKernels& experts, const VisitingRows& visit) {
  ForEachExpert(visit.starts, [&](int64_t expert, distributed::Range rows) {
    const kernels::Array x = PartOf(visit.in[0], rows);
    const kernels::Array dy = PartOf(visit.in[1], rows);
    RowScratch scratch;
    const ExpertKernels::Wide wide = experts.NewWide(x, scratch);
    const ExpertKernels::Gradients grads{PartOf(visit.out[0], rows), PartOf(visit.out[1], rows),
                                         experts.NewWide(x, scratch),
                                         experts.NewHidden(x, scratch)};
    experts.Widen(expert, x, wide);
    experts.Backward(expert, dy, PartOf(visit.in[2], rows), wide, grads);
    const auto add = [&](ExpertWeight which, const kernels::Array& a, const kernels::Array& b) {
      const size_t weight = kFirstWeight + kTriple * (expert * kExpertWeights + which);
      if (!c.in[weight - 2]) return;
      c.backend.accumulate_product(
          ProductOverRows(a, b), a, b,
          ContributionOf(c.attrs.Flag("exact"), c.attrs.Int("terms"), c.in[kLossScale]),
          {c.in[weight - 2], c.in[weight - 1]});
    };
    add(kExpertGate, grads.wide.gate, x);
    add(kExpertUp, grads.wide.up, x);
    add(kExpertDown, dy, grads.hidden);
  });
}

const OpDef& kSpreadExpertsGrad = DefineOp({
    .name = "spread_experts_grad",
    .inputs = OpDef::kVariadic,
    .period = kTriple,
    .optional = Inputs(0, 1, 2),
    .writes = Inputs(0, 1),
    .amp = AmpClass::kKeepWeights,
    .infer = InferSpreadGradients,
    .kernel =
        [](const Call& c) {
          std::vector<kernels::Array> weights;
          for (size_t i = kFirstWeight; i < c.in.size(); i += kTriple) weights.push_back(c.in[i]);
          const ExpertKernels experts(c, weights);
          ServeExpertRanks(c.in[kStarts], {c.in[kRows], c.in[kRowGradients], c.in[kScales]},
                           {c.out[0], c.out[1]}, "the gradients of " + c.attrs.String("name"),
                           [&](const VisitingRows& visit) { ServeGradients(c, experts, visit); });
        },
    // Two products again, three for the rows' gradients, and three for the weights'.
    .flops =
        [](const Call& c) {
          return ExpertFlopsOn(c.in[kRows], c.attrs) * (c.in[kFirstWeight - 2] ? 8 : 5) / 3;
        },
    .sends = [](const Call& c) { return BytesToExpertRanks(c.in[kRows], 3); },
});

}  // namespace

const OpDef& SpreadExpertsGradOp() { return kSpreadExpertsGrad; }

}  // namespace lockstep
