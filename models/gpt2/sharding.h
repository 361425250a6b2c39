// Where tensor parallelism cuts GPT-2's weights.
#pragma once

#include "nn/tensor_parallel.h"

namespace lockstep::models {

nn::ShardingPlan Gpt2Sharding(int64_t heads);

}  // namespace lockstep::models
