// A linear layer, a few of its outputs at a time. The weight is [outputs, inputs], of any float
// dtype, and is rounded to that of the other factor as it is read. These have no gradient rules.
#pragma once

#include "distributed/shards.h"
#include "ops/core/op.h"

namespace lockstep {

// The `outputs` of Linear(x, weight, bias).
Tensor LinearPart(const Tensor& x, const Tensor& weight, const Tensor& bias,
                  distributed::Range outputs);

// What the gradient of those outputs adds to that of `x`, in f32.
Tensor LinearPartGrad(const Tensor& dy, const Tensor& weight, distributed::Range outputs);

// The attributes "first" and "count" of such an op, or without them, all `total` outputs.
distributed::Range OutputsOf(const Attrs& attrs, int64_t total);

// Some of an array's first axis. An absent array stays absent.
kernels::Array PartOf(const kernels::Array& array, distributed::Range part);

}  // namespace lockstep
