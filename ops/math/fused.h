// Ops that do the work of several in one pass over memory. The built-in models call them, so both
// modes and all devices get them.
#pragma once

#include "ops/core/op.h"

namespace lockstep {

// activation(gate) * x, of one shape. Its gradient needs only those two, and not the activation.
Tensor Gated(Tensor (*activation)(const Tensor&), const Tensor& gate, const Tensor& x);

// The attribute "activation" of that op and of its gradient's.
kernels::Unary GateActivation(const Attrs& attrs);

// The value of that attribute. Throws if the kernel lacks the activation.
std::string_view GateName(Tensor (*activation)(const Tensor&));

// Turns pair i of each head of `x`, [batch, length, heads, width], by its angle at each position.
// `cos` and `sin` are f32 [length, width / 2]. The pair is elements 2i and 2i + 1 if `interleaved`,
// and else i and i + width / 2.
Tensor Rotate(const Tensor& x, const Tensor& cos, const Tensor& sin, bool interleaved);

}  // namespace lockstep
