#include "models/sequence.h"

#include "ops/autodiff/function.h"
#include "ops/ops.h"

namespace lockstep::models {

Tensor EmbedTokens(const nn::Embedding& table, const Tensor& ids, int64_t padding) {
  Tensor x = table(ids);
  if (padding < 0 || !x.requires_grad()) return x;
  const Function mask_gradient{
      .name = "embedding_padding",
      .forward =
          [](FunctionContext& context, const Tensors& inputs) {
            context.saved = {inputs[1]};
            return Tensors{inputs[0]};
          },
      .backward =
          [](const FunctionContext& context, const Tensors& gradients) {
            return Tensors{gradients[0] * Cast(context.saved[0], gradients[0].dtype()), Tensor()};
          }};
  return mask_gradient({x, Unsqueeze(NotEqual(ids, static_cast<double>(padding)), -1)})[0];
}

Tensor PositionsAfter(const Dim& past, const Dim& count) {
  return Arange(count) + LengthAsTensor(past, DType::kI64);
}

Tensor SplitHeads(const Tensor& x, int64_t width) {
  return Reshape(x, {x.dim(0), x.dim(1), x.dim(2).value() / width, width});
}

Tensor JoinHeads(const Tensor& x) { return Reshape(x, {x.dim(0), x.dim(1), x.dim(2) * x.dim(3)}); }

Tensor AtPosition(const Tensor& x, int64_t position) {
  const Dim start = position < 0 ? x.dim(1) + position : position;
  return Reshape(Slice(x, 1, start, start + 1), {x.dim(0), x.dim(2)});
}

}  // namespace lockstep::models
