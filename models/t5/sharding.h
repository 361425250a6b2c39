// Where tensor parallelism cuts T5's weights.
#pragma once

#include "nn/tensor_parallel.h"

namespace lockstep::models {

nn::ShardingPlan T5Sharding(int64_t heads);

}  // namespace lockstep::models
