// Where tensor parallelism cuts Llama's weights.
#pragma once

#include "nn/tensor_parallel.h"

namespace lockstep::models {

nn::ShardingPlan LlamaSharding(int64_t heads, int64_t key_heads);

}  // namespace lockstep::models
