// Order-free sums of the gradients that reach a leaf.
#pragma once

#include <map>

#include "ops/autodiff/autodiff.h"
#include "ops/autodiff/graph.h"
#include "ops/state/parameter.h"
#include "ops/sums/accumulate_ops.h"

namespace lockstep {

// Sums the gradients of data-parallel weights over the ranks, while an eager backward walk runs.
class Reducer {
 public:
  virtual ~Reducer() = default;

  virtual int zero_stage() const = 0;

  // `uses` says how many gradients each leaf will get.
  virtual void BeginWalk(const std::map<const Node*, int64_t>& uses, GradientSum sum) = 0;

  // In place of applying `op`, which accumulates.
  virtual void Add(const Node& leaf, const OpDef& op, const Tensors& inputs,
                   const Attrs& attrs) = 0;
  virtual void EndWalk() = 0;

  // Before an update. Reduces if no walk has.
  virtual void Finish() = 0;
};

// Readies the leaf's sum to be added to other ranks'. One that has had no gradient becomes zeros.
Accumulator& AccumulatorToReduce(const std::shared_ptr<Node>& leaf, GradientSum sum);

// As Backward, on the loss times `factor`, if that is defined. A gradient is divided by `divisor`
// as it reaches a leaf. Both are f32 scalars.
void ScaledBackward(const Tensor& loss, const Tensor& factor, const Tensor& divisor,
                    GradientSum sum);

// Null if `leaf` has had no gradient since it was cleared.
Accumulator* FilledAccumulator(const Tensor& leaf);

void ClearAccumulator(Accumulator& accumulator);

}  // namespace lockstep
