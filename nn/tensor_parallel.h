// Tensor parallelism, over the tensor axis of the process's mesh. It works in both modes.
//
// A plan says where to cut each weight, and the model stays as it is. Cut the outputs of one linear
// layer, with its bias, and the inputs of the next. Between them may come elementwise ops,
// reshapes, dropout and attention, with the count of heads taken from the tensor's shape. A table
// that is cut along its rows also serves as an output layer, for CrossEntropy and ArgMax.
#pragma once

#include <string>
#include <vector>

#include "ops/tensor.h"

namespace lockstep::nn {

struct Cut {
  std::string suffix;  // It applies to each weight whose name is this, or ends in a dot and this.
  int axis;
  int64_t heads = 0;     // If set, the axis holds so many heads, and each rank gets equally many.
  int64_t sections = 1;  // Equal parts that are each cut, such as a joint query, key and value.
};

// The first cut that matches a weight applies.
using ShardingPlan = std::vector<Cut>;

// Leaves each rank its part of the weights that `plan` cuts, and gives it the first rank's values
// of the others. Call it before making an optimizer or a DataParallel.
void DivideWeights(const Tensors& weights, const ShardingPlan& plan);

}  // namespace lockstep::nn
