// Ops under tensor parallelism. The public ops call these when a weight or a value is divided, so
// model code holds no rank or group.
//
// A layer whose outputs are divided marks its result with Features, and ops pass the mark on, until
// a layer whose inputs are divided sums over the ranks.
#pragma once

#include "ops/ops.h"
#include "ops/placement.h"

namespace lockstep {

// Null unless the tensor ranks divide this weight.
const Division* DivisionOf(const Tensor& weight);

bool IsDivided(const Tensor& value);

// For an op that would need the other ranks' features.
void RefuseDivided(std::string_view op, const Tensor& value);

// In the order of the ranks. Its gradient passes through.
Tensor SumOverTensorRanks(const Tensor& x);

// All ranks' features along the last axis. Any other value itself.
Tensor Joined(const Tensor& x);

// Where a value's last axis begins in the whole one's.
int64_t FirstFeature(const Tensor& x);

Tensor DividedLinear(const Tensor& x, const Tensor& weight, const Tensor& bias,
                     WeightLayout layout);
Tensor DividedEmbedding(const Tensor& table, const Tensor& ids);
Tensor DividedCrossEntropy(const Tensor& logits, const Tensor& labels);
Tensor DividedArgMax(const Tensor& x);

}  // namespace lockstep
