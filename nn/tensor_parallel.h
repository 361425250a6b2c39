// Tensor parallelism, over the tensor axis of the process's mesh. It works in both modes.
//
// A plan says where to cut each weight, and the model stays as it is. Cut the outputs of one linear
// layer, with its bias, and the inputs of the next. The values between them are sharded, and have
// the shape of the rank's part, so take the count of heads from the shape. Each op on them gives
// one process's result and gradients, or refuses with the reason, unless you compute with the
// length of that part. A table that is cut along its rows also serves as an output layer, for
// CrossEntropy and ArgMax.
#pragma once

#include <string>
#include <vector>

#include "ops/tensor.h"

namespace lockstep::nn {

struct Cut {
  std::string suffix;  // It applies to each weight whose name is this, or ends in a dot and this.
  int axis;
  int64_t heads = 0;     // If set, the axis holds this many heads, and each rank gets equally many.
  int64_t sections = 1;  // Equal parts that are each cut, such as a joint query, key and value.
};

// The first cut that matches a weight applies.
using TensorPlan = std::vector<Cut>;
using ShardingPlan = TensorPlan;  // Its earlier name.

// Leaves each rank its part of the weights that `plan` cuts, and gives it the first rank's values
// of the others. It is the second step of Parallelize, which keeps the steps in order. One process
// that is given the same plan adds its sums as the ranks do, and so gets their bits.
void DivideWeights(const Tensors& weights, const TensorPlan& plan);

}  // namespace lockstep::nn
