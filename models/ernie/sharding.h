// Where tensor parallelism cuts ERNIE's weights.
#pragma once

#include "nn/tensor_parallel.h"

namespace lockstep::models {

nn::ShardingPlan ErnieSharding(int64_t heads);

}  // namespace lockstep::models
