// Small operations on [batch, length, ...] tensors that the families share.
#pragma once

#include "nn/layers.h"

namespace lockstep::models {

// As in PyTorch, the row of the `padding` token takes no gradient here. Negative means none.
Tensor EmbedTokens(const nn::Embedding& table, const Tensor& ids, int64_t padding);

// The positions of `count` tokens that follow `past` others.
Tensor PositionsAfter(const Dim& past, const Dim& count);

// [batch, length, heads * width] as [batch, length, heads, width], and back.
Tensor SplitHeads(const Tensor& x, int64_t width);
Tensor JoinHeads(const Tensor& x);

// [batch, length, width] to [batch, width], at one position. A negative one counts from the end.
Tensor AtPosition(const Tensor& x, int64_t position);

}  // namespace lockstep::models
