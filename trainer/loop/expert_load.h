// How evenly a step's tokens were spread over the experts, for the log.
#pragma once

#include <map>
#include <string>

#include "ops/tensor.h"

namespace lockstep::trainer {

// Outputs of a micro-batch of training: RoutingRecord::Load, and its share of the balancing loss.
inline constexpr char kExpertLoadOutput[] = "expert_load";
inline constexpr char kBalancingOutput[] = "aux_loss";

// The tokens of the busiest and of the idlest expert of any layer, as multiples of an even share.
// `loads` has those of this rank's micro-batches, which may be none, and `shape` is theirs. All
// data-parallel ranks call it together.
std::map<std::string, double> DescribeExpertLoad(const Tensors& loads, const Shape& shape);

}  // namespace lockstep::trainer
