// Order-free sums of the gradients that reach a leaf.
#pragma once

#include "ops/autodiff/autodiff.h"
#include "ops/autodiff/graph.h"

namespace lockstep {

// accumulate_gradient(sum, status, gradient, loss_scale), with the attributes "terms", the number
// of contributions in a whole step, and "exact". The scale may be absent.
const OpDef& AccumulateOp();

// Up to two terms on the grid add in f32 to the bits that integers give.
inline DType SumDType(bool exact, int64_t terms) {
  return exact && terms > 2 ? DType::kI64 : DType::kF32;
}

kernels::Contribution ContributionOf(bool exact, int64_t terms, const kernels::Array& loss_scale);

// Readies the leaf's accumulator for a walk that sends it `uses` gradients.
void PrepareAccumulator(const std::shared_ptr<Node>& leaf, int64_t uses, GradientSum sum);

// The same, before the sum is added to other ranks': one that has had no gradient becomes zeros.
Accumulator& AccumulatorToReduce(const std::shared_ptr<Node>& leaf, GradientSum sum);

void Accumulate(const std::shared_ptr<Node>& leaf, const Tensor& gradient, int64_t uses,
                GradientSum sum, const Tensor& loss_scale = {});

// As Backward, on the loss times `loss_scale`, an f32 scalar. Leaves get unscaled gradients.
void ScaledBackward(const Tensor& loss, const Tensor& loss_scale, GradientSum sum);

// Null if `leaf` has had no gradient since it was cleared.
Accumulator* FilledAccumulator(const Tensor& leaf);

void ClearAccumulator(Accumulator& accumulator);

// For the rules of ops that take a sum and its status, at `first` and after it.
void CheckGradientSum(const Operands& in, size_t first);

}  // namespace lockstep
