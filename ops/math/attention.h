// What attention's op and its gradient's op share.
#pragma once

#include "ops/core/op.h"

namespace lockstep {

// Both take query, key, value, relative bias, key mask and step key first. Their variants for rows
// without padding end in the starts of the queries' rows and of the keys', and have the attribute
// "longest", with both sides' longest rows.
inline constexpr uint32_t kOptionalAttentionInputs = Inputs(3, 4, 5);

void CheckAttention(const Operands& in, const Attrs& attrs);
kernels::AttentionInputs AttentionInputsOf(const Call& call);

// The second output, which is what the gradient needs of each row of scores.
TensorType AttentionStatsType(const TensorType& query);

// The gradient of the relative bias, for each row of the batch.
TensorType BiasGradientType(const Operands& in, const Attrs& attrs);

double AttentionFlops(const Call& call);

}  // namespace lockstep
