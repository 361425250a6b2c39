#include "models/heads/pooling.h"

#include "amp/autocast.h"
#include "models/transformer/sequence.h"

namespace lockstep::models {
namespace {

// A batch's tokens as [batch, length], whether or not it has padding.
struct TokenGrid {
  Tensor indices;  // i64, into the flattened batch.
  Tensor is_real;  // f32: one for a token, and zero for padding.
};

TokenGrid GridOf(const TensorMap& inputs) {
  if (const std::optional<TokenPlaces> places = TokenPlaces::In(inputs, FirstStack())) {
    const Tensor lengths = Gather(Reshape(places->row_lengths, {-1}), 0, places->rows.starts);
    const Tensor steps = Arange(places->rows.longest);
    const Tensor inside = Less(steps, Unsqueeze(lengths, 1));
    return {Unsqueeze(places->rows.starts, 1) + Where(inside, steps, 0), Cast(inside, DType::kF32)};
  }
  const Shape& shape = inputs.at("input_ids").shape();
  const auto mask = inputs.find("attention_mask");
  return {Reshape(Arange(shape[0] * shape[1]), shape),
          mask == inputs.end() ? Ones(shape) : Cast(mask->second, DType::kF32)};
}

// i64 [batch], into the flattened batch.
Tensor LastTokens(const TensorMap& inputs, const TokenGrid& grid, int64_t padding_token) {
  const Tensor ids = Gather(Reshape(inputs.at("input_ids"), {-1}), 0, Reshape(grid.indices, {-1}));
  const Tensor counts =
      Reshape(NotEqual(ids, static_cast<double>(padding_token)), grid.indices.shape());
  const Tensor steps = Cast(Arange(grid.indices.dim(1)), DType::kF32);
  const Tensor last = ArgMax(Where(counts, steps * grid.is_real, 0));
  return Reshape(Gather(grid.indices, 1, Unsqueeze(last, 1)), {-1});
}

}  // namespace

Tensor Pool(const Transformer& transformer, const TensorMap& inputs, Pooling pooling,
            int64_t padding_token) {
  if (pooling == Pooling::kFirst) return transformer.FirstTokens(inputs);
  const Tensor x = transformer(inputs);
  const amp::AutocastScope off({.dtype = DType::kF32});
  const TokenGrid grid = GridOf(inputs);
  if (pooling == Pooling::kLast) return TokensAt(x, LastTokens(inputs, grid, padding_token));
  const Tensor weights = Unsqueeze(grid.is_real, -1);
  return Sum(Cast(TokensAt(x, grid.indices), DType::kF32) * weights, {1}) /
         Maximum(Sum(weights, {1}), 1);
}

Tensor Normalized(const Tensor& x) {
  const amp::AutocastScope off({.dtype = DType::kF32});
  const Tensor wide = Cast(x, DType::kF32);
  return wide / Sqrt(Maximum(Sum(wide * wide, {-1}, /*keep_dims=*/true), 1e-24));
}

}  // namespace lockstep::models
