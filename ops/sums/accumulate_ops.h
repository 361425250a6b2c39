// The ops that add one contribution to a gradient sum.
#pragma once

#include "ops/autodiff/graph.h"

namespace lockstep {

// accumulate_gradient(sum, status, gradient, loss_scale), with the attributes "terms", the number
// of contributions in a whole step, and "exact". The scale may be absent.
// The ops of the other forms also take an Addend's later operands, after the scale.
// For an Addend::Part, the op has the attributes "first_row" and "is_last".
const OpDef& AccumulateOp(Addend::Form form);

// An attribute for accumulate_product, which says that the sum has no term yet. It changes no bit.
inline constexpr char kFreshSum[] = "fresh";

inline bool AddsPart(const Attrs& attrs) { return attrs.Find("first_row") != nullptr; }
inline bool EndsContribution(const Attrs& attrs) {
  return !AddsPart(attrs) || attrs.Flag("is_last");
}

// True for the op of any form.
bool Accumulates(const OpDef& op);

// Up to two terms on the grid add in f32 to the bits that integers give.
inline DType SumDType(bool exact, int64_t terms) {
  return exact && terms > 2 ? DType::kI64 : DType::kF32;
}

kernels::Contribution ContributionOf(bool exact, int64_t terms, const kernels::Array& loss_scale);

TensorType StatusType();

// For the rules of ops that take a sum and its status, at `first` and after it.
void CheckGradientSum(const Operands& in, size_t first);

// The same, for an op that adds a gradient of so many elements to it.
void CheckContribution(const Operands& in, size_t first, const Attrs& attrs, const Dim& elements);

}  // namespace lockstep
