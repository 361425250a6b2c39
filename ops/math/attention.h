// What attention's op and its gradient's op share.
#pragma once

#include <array>

#include "ops/core/op.h"
#include "ops/placement/value_placement.h"

namespace lockstep {

// Both take query, key, value, relative bias, key mask and step key first. Their variants for rows
// without padding end in the starts of the queries' rows and of the keys', and have the attribute
// "longest", with both sides' longest rows.
inline constexpr uint32_t kOptionalAttentionInputs = Inputs(3, 4, 5);

// With this attribute, which only the pass `fuse` sets, the first three inputs are one value. Its
// heads are the query's, the key's and the value's, and it has one gradient.
inline constexpr char kJointAttention[] = "joint";
inline bool IsJoint(const Attrs& attrs) { return attrs.Find(kJointAttention) != nullptr; }

// If all query heads read one key head, its gradient is a sum over them. This attribute counts the
// rank's leaves (ops/placement/leaves.h) in that sum. Zero means that it follows no tree.
inline constexpr char kKeyLeaves[] = "key_leaves";

// For a placement rule. Each rank attends with an equal run of the query's heads, which this
// returns, and with the key heads that those read.
[[gnu::no_dangling]] const Shard& AlignAttentionHeads(ShardedCall& call);

// Returns the query's type.
TensorType CheckAttention(const Operands& in, const Attrs& attrs);

// The query, the key and the value among a call's inputs, or their gradients among its outputs.
using Projections = std::array<kernels::Array, 3>;
Projections ProjectionsIn(std::span<const kernels::Array> arrays, const Attrs& attrs);

kernels::AttentionInputs AttentionInputsOf(const Call& call, const Projections& projections);

// The second output, which is what the gradient needs of each row of scores.
TensorType AttentionStatsType(const TensorType& query);

// The gradient of the relative bias, for each row of the batch.
TensorType BiasGradientType(const Operands& in, const Attrs& attrs);

double AttentionFlops(const Call& call);

}  // namespace lockstep
