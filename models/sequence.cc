#include "models/sequence.h"

#include "ops/ops.h"

namespace lockstep::models {

Tensor PositionsAfter(const Dim& past, const Dim& count) {
  return Arange(count) + LengthAsTensor(past, DType::kI64);
}

Tensor SplitHeads(const Tensor& x, int64_t heads) {
  return Reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2).value() / heads});
}

Tensor JoinHeads(const Tensor& x) { return Reshape(x, {x.dim(0), x.dim(1), x.dim(2) * x.dim(3)}); }

Tensor AtPosition(const Tensor& x, int64_t position) {
  const Dim start = position < 0 ? x.dim(1) + position : position;
  return Reshape(Slice(x, 1, start, start + 1), {x.dim(0), x.dim(2)});
}

}  // namespace lockstep::models
