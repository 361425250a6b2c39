#include "ops/experts/expert_ops.h"

#include "ops/core/infer.h"
#include "ops/experts/expert_kernels.h"
#include "ops/experts/expert_ring.h"
#include "ops/math/linear_part.h"

namespace lockstep {
namespace {

enum ForwardInput : uint8_t { kRows, kScales, kStarts, kFirstWeight };

// Returns the type of the gates, and the count of experts.
std::pair<TensorType, int64_t> CheckForward(const Operands& in, const Attrs& attrs) {
  Require(in.size() > kFirstWeight, "it takes rows, their scales, their starts and weights");
  const TensorType wide = CheckExpertRows(in[kRows], in[kScales], in[kStarts], attrs);
  return {wide, CheckExpertWeights(std::span(in.types).subspan(kFirstWeight), in[kRows], attrs)};
}

// `out` is the op's outputs, or those for one rank's rows.
void RunExperts(const Call& c, std::span<const int64_t> starts, std::span<const kernels::Array> in,
                std::span<const kernels::Array> out) {
  const ExpertKernels experts(c, c.in.subspan(kFirstWeight));
  ForEachExpert(starts, [&](int64_t expert, distributed::Range rows) {
    ExpertKernels::Wide wide;
    if (out.size() > 1) wide = {PartOf(out[1], rows), PartOf(out[2], rows)};
    experts.Forward(expert, PartOf(in[kRows], rows), PartOf(in[kScales], rows), wide,
                    PartOf(out[0], rows));
  });
}

const OpDef& kExperts = DefineOp({
    .name = "experts",
    .inputs = OpDef::kVariadic,
    .amp = AmpClass::kKeepWeights,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      const auto [wide, experts] = CheckForward(in, attrs);
      RequireType("the starts", in[kStarts], {DType::kI64, {experts + 1}});
      if (attrs.Flag("keeps")) return {in[kRows], wide, wide};
      return {in[kRows]};
    },
    .kernel =
        [](const Call& c) {
          RunExperts(c, RowStarts(c.in[kStarts], c.in[kRows].rows()), c.in, c.out);
        },
    .flops = ExpertFlops,
});

const OpDef& kSpreadExperts = DefineOp({
    .name = "spread_experts",
    .inputs = OpDef::kVariadic,
    .amp = AmpClass::kKeepWeights,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      const int64_t held = CheckForward(in, attrs).second;
      CheckExpertRanks(in[kStarts], held, attrs);
      return {in[kRows]};
    },
    .kernel =
        [](const Call& c) {
          ServeExpertRanks(
              c.in[kStarts], {c.in[kRows], c.in[kScales]}, {c.out[0]}, c.attrs.String("name"),
              [&](const VisitingRows& rows) { RunExperts(c, rows.starts, rows.in, rows.out); });
        },
    .flops = ExpertFlops,
    .sends = [](const Call& c) { return BytesToExpertRanks(c.in[kRows], 2); },
    .stages = [](const Call& c) { return 2 * c.in[kRows].size() * SizeOf(c.in[kRows].dtype); },
});

}  // namespace

const OpDef& ExpertsOp() { return kExperts; }
const OpDef& SpreadExpertsOp() { return kSpreadExperts; }

}  // namespace lockstep
