// Differentiation. Each call computes in eager mode, and emits instructions while tracing.
#pragma once

#include "ops/tensor.h"

namespace lockstep {

// How the gradients that reach a weight add up.
enum class GradientSum : uint8_t {
  // Each is rounded to a multiple of 2^-40 and added exactly, so their order does not matter.
  // Each must be below 2^23 / (micro-batches * uses of the weight), or the step throws.
  kExact,
  // In fp32, which saves 4 bytes an element when there are several micro-batches.
  kFast,
};

// Adds the gradient of `loss`, which has one element, to every leaf that it depends on: a tensor
// that requires a gradient and that no op produced. Frees the graph.
void Backward(const Tensor& loss, GradientSum sum = GradientSum::kExact);

// What Backward has added to `leaf` since it was last cleared, in f32. Undefined if nothing.
Tensor Gradient(const Tensor& leaf);

// An optimizer's step does this for its weights.
void ClearGradient(const Tensor& leaf);

// The gradients of `loss` for `inputs`, which need not be leaves. Adds to no leaf, and frees the
// graph. An input that the loss does not depend on gets zeros.
Tensors Gradients(const Tensor& loss, const Tensors& inputs);

}  // namespace lockstep
