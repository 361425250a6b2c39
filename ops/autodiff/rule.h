// Gradient rules. A rule calls only ops, so it computes in one mode and emits in the other.
// Under tensor parallelism it sees only this rank's parts. It needs no collective, unless it sums
// over leaves (ops/placement/leaves.h).
#pragma once

#include <string_view>
#include <vector>

#include "ops/autodiff/graph.h"
#include "ops/ops.h"

namespace lockstep {

// What a rule may read.
struct Backprop {
  const Node& node;
  const Attrs& attrs;
  const Tensors& gradients;
  AddDirectly add_directly;

  // The gradient of an output: zeros if none came.
  Tensor dy(int output = 0) const {
    const TensorType& type = node.output_types[output];
    return gradients[output].defined() ? gradients[output] : Zeros(type.shape, type.dtype);
  }

  bool needs(int input) const { return node.inputs[input].node != nullptr; }
  const TensorType& input_type(int input) const { return node.input_types[input]; }

  // Only those that the rule saves.
  const Tensor& input(size_t i) const { return node.saved[i].Get(); }
  const Tensor& output(size_t i = 0) const { return input(node.inputs.size() + i); }
};

// As Inputs, for a rule's `saves`.
template <typename... Index>
constexpr uint32_t Outputs(Index... index) {
  return Inputs(index...) << 16;
}

struct GradientRule {
  std::string_view op;

  // What each input's gradient needs. The last entry also serves the inputs after it.
  std::vector<uint32_t> saves;

  // One gradient for each input; those that are not needed may be undefined or left off. It may be
  // f32 whatever the input's dtype, and should be if it is a sum, since a weight takes it as it is.
  Tensors (*gradients)(const Backprop& b);

  // Set for an op that only views or converts its one input.
  bool forwards = false;

  // Set for an op that only moves its one input's elements, and that one process would not have.
  // Each gradient goes through it at once, so that the input's add up in that process's order.
  bool passes_each = false;
};

// For a constant at namespace scope.
bool DefineGradients(const std::vector<GradientRule>& rules);

// Null if the op has no rule.
const GradientRule* FindGradientRule(std::string_view op);

// The gradient that an Addend::kProduct stands for, in f32.
Tensor WholeOf(const Addend& product);

// Sums a gradient over the axes along which `shape` was broadcast.
Tensor SumTo(const Tensor& gradient, const Shape& shape);

}  // namespace lockstep
