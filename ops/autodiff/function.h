// A function with its own forward and backward, as Paddle's PyLayer. It works in both modes.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ops/tensor.h"

namespace lockstep {

// What `forward` leaves for `backward`.
struct FunctionContext {
  Tensors saved;
  std::vector<bool> needs_gradient;  // For each input.
};

// Both halves are written in ops, and run with gradients off. So a weight that is to be trained
// must be one of the inputs. `backward` runs under the autocast that `forward` had. Under tensor
// parallelism, a gradient is sharded as its value is, and both halves are written as for one
// process.
struct Function {
  std::string name;

  std::function<Tensors(FunctionContext& context, const Tensors& inputs)> forward;

  // Takes a gradient for each output, and returns one for each input, or an undefined Tensor.
  std::function<Tensors(const FunctionContext& context, const Tensors& gradients)> backward;

  Tensors operator()(const Tensors& inputs) const;
};

}  // namespace lockstep
