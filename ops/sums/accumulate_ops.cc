#include "ops/sums/accumulate_ops.h"

#include <cmath>
#include <limits>

#include "ops/core/infer.h"
#include "ops/experts/expert_kernels.h"
#include "ops/math/linear_part.h"

namespace lockstep {
namespace {

// What the ops below check alike. `elements` is the size of the gradient.
Types CheckAccumulation(const Operands& in, const Attrs& attrs, const Dim& elements) {
  RequireFloat(in[2]);
  if (in.has(3)) RequireType("the loss scale", in[3], {DType::kF32, {}});
  CheckContribution(in, 0, attrs, elements);
  return {};
}

// The same for a gradient of this shape, which may be some rows of the sum.
Types CheckMatrix(const Operands& in, const Attrs& attrs, const Shape& shape) {
  if (!AddsPart(attrs)) return CheckAccumulation(in, attrs, NumElements(shape));
  Require(in[0].rank() == 2 && shape.size() == 2 && attrs.Int("first_row") >= 0 &&
              MayBeAtMost(attrs.Int("first_row") + shape[0], in[0].shape[0]),
          "the part is not among the sum's rows");
  return CheckAccumulation(in, attrs, in[0].shape[0] * shape[1]);
}

kernels::Contribution HowOf(const Call& c) {
  kernels::Contribution how = ContributionOf(c.attrs.Flag("exact"), c.attrs.Int("terms"), c.in[3]);
  how.more_parts = !EndsContribution(c.attrs);
  return how;
}

const OpDef& kAccumulate = DefineOp({
    .name = "accumulate_gradient",
    .inputs = 4,
    .optional = Inputs(3),
    .writes = Inputs(0, 1),
    .amp = AmpClass::kKeep,
    .infer = [](const Operands& in,
                const Attrs& attrs) { return CheckMatrix(in, attrs, in[2].shape); },
    .kernel =
        [](const Call& c) {
          const kernels::Array sum =
              AddsPart(c.attrs) ? PartOf(c.in[0], {c.attrs.Int("first_row"), c.in[2].rows()})
                                : c.in[0];
          c.backend.accumulate_gradient(c.in[2], HowOf(c), {sum, c.in[1]});
        },
});

const OpDef& kAccumulateProduct = DefineOp({
    .name = "accumulate_product",
    .inputs = 5,
    .optional = Inputs(3),
    .writes = Inputs(0, 1),
    .amp = AmpClass::kKeep,
    .infer =
        [](const Operands& in, const Attrs& attrs) {
          RequireType("the second factor", in[4], {in[2].dtype, Rows(in[2], {Width(in[4])})});
          return CheckMatrix(in, attrs, {Width(in[2]), Width(in[4])});
        },
    .kernel =
        [](const Call& c) {
          kernels::Contribution how = HowOf(c);
          how.fresh = c.attrs.Find(kFreshSum) != nullptr;
          const kernels::Array sum =
              AddsPart(c.attrs) ? PartOf(c.in[0], {c.attrs.Int("first_row"), c.in[2].columns()})
                                : c.in[0];
          c.backend.accumulate_product({.m = c.in[2].columns(),
                                        .n = c.in[4].columns(),
                                        .k = c.in[2].rows(),
                                        .transpose_a = true},
                                       c.in[2], c.in[4], how, {sum, c.in[1]});
        },
    .flops =
        [](const Call& c) { return 2 * static_cast<double>(c.in[2].size() * c.in[4].columns()); },
});

const OpDef& kAccumulateRunProduct = DefineOp({
    .name = "accumulate_run_product",
    .inputs = 6,
    .optional = Inputs(3),
    .writes = Inputs(0, 1),
    .amp = AmpClass::kKeep,
    .infer =
        [](const Operands& in, const Attrs& attrs) {
          const TensorType product = CheckRunFactors(in[2], in[4], in[5]);
          return CheckAccumulation(in, attrs, NumElements(product.shape));
        },
    .kernel =
        [](const Call& c) {
          const distributed::Range rows = RunOfRows(c.in[5], c.in[2].rows());
          const kernels::Array a = PartOf(c.in[2], rows);
          const kernels::Array b = PartOf(c.in[4], rows);
          c.backend.accumulate_product(ProductOverRows(a, b), a, b, HowOf(c), {c.in[0], c.in[1]});
        },
    .flops = [](const Call& c) { return RunProductFlops(c.in[2], c.in[4], c.attrs); },
});

const OpDef& kAccumulateRows = DefineOp({
    .name = "accumulate_rows",
    .inputs = 5,
    .optional = Inputs(3),
    .writes = Inputs(0, 1),
    .amp = AmpClass::kKeep,
    .infer =
        [](const Operands& in, const Attrs& attrs) {
          RequireType("the ids", in[4], {DType::kI64, Rows(in[2])});
          const Dim rows = NumElements(in[0].shape).DivideExactly(Width(in[2])).value_or(0);
          return CheckAccumulation(in, attrs, rows * Width(in[2]));
        },
    .kernel =
        [](const Call& c) {
          c.backend.accumulate_rows(c.in[2], c.in[4], HowOf(c), {c.in[0], c.in[1]});
        },
});

}  // namespace

const OpDef& AccumulateOp(Addend::Form form) {
  if (form == Addend::kWhole) return kAccumulate;
  if (form == Addend::kRunProduct) return kAccumulateRunProduct;
  return form == Addend::kProduct ? kAccumulateProduct : kAccumulateRows;
}

bool Accumulates(const OpDef& op) {
  return &op == &kAccumulate || &op == &kAccumulateProduct || &op == &kAccumulateRows ||
         &op == &kAccumulateRunProduct;
}

// Each contribution gets an equal share of the integers' range, so no order can overflow.
kernels::Contribution ContributionOf(bool exact, int64_t terms, const kernels::Array& loss_scale) {
  const double share = std::ldexp(1, 63 - kernels::kGridBits) / static_cast<double>(terms);
  return {exact ? static_cast<float>(share) : std::numeric_limits<float>::infinity(), exact,
          loss_scale.as<float>()};
}

TensorType StatusType() { return {DType::kI64, {int64_t{kernels::SummedGradient::kStatusSize}}}; }

void CheckGradientSum(const Operands& in, size_t first) {
  Require(in[first].dtype == DType::kF32 || in[first].dtype == DType::kI64,
          "a gradient sum must be f32 or i64");
  RequireType("the status", in[first + 1], StatusType());
}

void CheckContribution(const Operands& in, size_t first, const Attrs& attrs, const Dim& elements) {
  CheckGradientSum(in, first);
  Require(elements == NumElements(in[first].shape), "the sizes differ");
  Require(attrs.Int("terms") >= 1, "there must be at least one term");
  const DType dtype = SumDType(attrs.Flag("exact"), attrs.Int("terms"));
  Require(in[first].dtype == dtype || in[first].dtype == DType::kI64, "the sum must be ", dtype);
}

}  // namespace lockstep
