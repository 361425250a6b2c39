// Order-free sums of the gradients that reach a leaf.
#pragma once

#include "ops/autodiff/accumulate_ops.h"
#include "ops/autodiff/autodiff.h"
#include "ops/autodiff/graph.h"

namespace lockstep {

// Readies the leaf's accumulator for a walk that sends it `uses` gradients.
void PrepareAccumulator(const std::shared_ptr<Node>& leaf, int64_t uses, GradientSum sum);

// The same, before the sum is added to other ranks': one that has had no gradient becomes zeros.
Accumulator& AccumulatorToReduce(const std::shared_ptr<Node>& leaf, GradientSum sum);

void Accumulate(const std::shared_ptr<Node>& leaf, const Addend& addend, int64_t uses,
                GradientSum sum, const Tensor& loss_scale = {});

// As Backward, on the loss times `loss_scale`, an f32 scalar. Leaves get unscaled gradients.
void ScaledBackward(const Tensor& loss, const Tensor& loss_scale, GradientSum sum);

// Null if `leaf` has had no gradient since it was cleared.
Accumulator* FilledAccumulator(const Tensor& leaf);

void ClearAccumulator(Accumulator& accumulator);

}  // namespace lockstep
