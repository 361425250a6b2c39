// Small operations on the positions of a sequence.
#pragma once

#include "ops/ops.h"

namespace lockstep::models {

// The positions of `count` tokens that follow `past` others.
inline Tensor PositionsAfter(const Dim& past, const Dim& count) {
  return Arange(count) + LengthAsTensor(past, DType::kI64);
}

// [batch, length, width] to [batch, width], at one position. A negative one counts from the end.
inline Tensor AtPosition(const Tensor& x, int64_t position) {
  const Dim start = position < 0 ? x.dim(1) + position : position;
  return Reshape(Slice(x, 1, start, start + 1), {x.dim(0), x.dim(2)});
}

// [batch, length, width] to [indices, width], at indices into the flattened batch.
inline Tensor TokensAt(const Tensor& x, const Tensor& indices) {
  return Embedding(Reshape(x, {-1, x.dim(2)}), indices);
}

}  // namespace lockstep::models
