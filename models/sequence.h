// Small operations on [batch, length, ...] tensors that the families share.
#pragma once

#include "ops/tensor.h"

namespace lockstep::models {

// The positions of `count` tokens that follow `past` others.
Tensor PositionsAfter(const Dim& past, const Dim& count);

// [batch, length, heads * width] as [batch, length, heads, width], and back.
Tensor SplitHeads(const Tensor& x, int64_t heads);
Tensor JoinHeads(const Tensor& x);

// [batch, length, width] to [batch, width], at one position. A negative one counts from the end.
Tensor AtPosition(const Tensor& x, int64_t position);

}  // namespace lockstep::models
