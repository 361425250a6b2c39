// Gradient hooks. They run host code in the backward pass, so they exist in eager mode only.
#pragma once

#include <functional>

#include "ops/tensor.h"

namespace lockstep {

// Calls `hook` with the gradient of `tensor`. It returns a replacement, or an undefined Tensor to
// leave the gradient alone. A computed tensor's hook sees the whole gradient once. A leaf's sees
// the gradient from each op that uses it, before that is added to the sum.
void AddGradientHook(const Tensor& tensor, std::function<Tensor(const Tensor&)> hook);

void RemoveGradientHooks(const Tensor& tensor);

}  // namespace lockstep
