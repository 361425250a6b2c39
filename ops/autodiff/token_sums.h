// The gradients that sum over tokens, when each rank holds only a run of them.
//
// Adding up the ranks' partial sums would round otherwise than one process does. So the ranks swap
// tokens for features, each computes some of the gradient's elements over all tokens, in one
// process's order, and they gather those.
#pragma once

#include "absl/functional/function_ref.h"
#include "ops/tensor.h"

namespace lockstep {

struct TokenSum {
  // Each feature of these, along the last axis, gives its own index of the result's `axis`.
  Tensors by_feature;
  Tensors whole;  // Each element of the result may need all features of these.
  int axis = 0;
};

// `compute(sum)`, over all tokens. Outside a TokenRunScope, it is only that call.
Tensor SumOverTokens(const TokenSum& sum, absl::FunctionRef<Tensor(const TokenSum&)> compute);

}  // namespace lockstep
