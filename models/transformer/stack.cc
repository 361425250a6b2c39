#include "models/transformer/stack.h"

#include "models/transformer/sequence.h"
#include "ops/autodiff/function.h"

namespace lockstep::models {
namespace {

// As in PyTorch, the row of the `padding` token takes no gradient here. Negative means none.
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

std::optional<nn::Embedding> TableIfNamed(const LayerMaker& maker, Layer layer, int64_t count) {
  if (!maker.Has(layer)) return std::nullopt;
  return maker.Table(layer, count, maker.spec().width);
}

}  // namespace

Stack::Stack(const LayerMaker& maker, const StackSpec& stack, nn::Embedding tokens, bool causal)
    : Module(maker.place()),
      causal_(causal),
      padding_token_(maker.spec().padding_token),
      token_scale_(maker.spec().token_scale),
      windows_(stack.windows),
      tokens_(std::move(tokens)),
      positions_(TableIfNamed(maker, Layer::kPositions, maker.spec().positions)),
      token_types_(TableIfNamed(maker, Layer::kTokenTypes, maker.spec().token_types)),
      task_types_(TableIfNamed(maker, Layer::kTaskTypes, maker.spec().task_types)),
      rotary_(maker.spec().rotary),
      window_rotary_(maker.spec().window_rotary),
      input_norm_(maker.Norm(Layer::kInputNorm)),
      input_dropout_(maker.Dropout(Layer::kInputDropout, maker.spec().input_dropout)),
      final_norm_(maker.Norm(Layer::kFinalNorm)),
      final_dropout_(maker.Dropout(Layer::kFinalDropout, maker.spec().dropout)) {
  windows_.resize(stack.depth);
  if (maker.Has(Layer::kRelativeBias)) relative_bias_.emplace(maker, causal);
  for (int64_t i = 0; i < stack.depth; ++i)
    blocks_.emplace_back(maker.Within({.name = absl::StrCat(stack.blocks, ".", i)}), stack, i);
}

Tensor Stack::Embed(const StackInputs& inputs, const Dim& past) const {
  const Dim& length = inputs.ids.dim(1);
  // A decoder's positions go on from the cache. An encoder has none, and starts at zero.
  const Tensor continued =
      positions_ && causal_ ? (*positions_)(PositionsAfter(past, length)) : Tensor();
  const Tensor first_row = token_types_ || task_types_ ? Zeros({}, DType::kI64) : Tensor();
  Tensor x = EmbedTokens(tokens_, inputs.ids, padding_token_);
  if (token_scale_) x = x * *token_scale_;
  if (token_types_)
    x = x + (*token_types_)(inputs.token_types.defined() ? inputs.token_types : first_row);
  if (positions_) x = x + (causal_ ? continued : (*positions_)(Arange(length)));
  if (task_types_) x = x + (*task_types_)(first_row);
  return x;
}

Tensor Stack::operator()(const StackInputs& inputs, KvCache& cache) const {
  const ModuleScope scope = Enter();
  const Dim past = cache.length();
  const Dim& length = inputs.ids.dim(1);
  AttentionContext self{.options = {.causal = causal_, .key_mask = inputs.mask}};
  const AttentionContext cross{.options = {.key_mask = inputs.source_mask},
                               .source = inputs.source};
  if (rotary_) self.rotation = rotary_->At(past, length);
  const auto window_rotation = window_rotary_ ? window_rotary_->At(past, length) : self.rotation;
  Tensor x = Embed(inputs, past);
  if (relative_bias_) self.options.relative_bias = (*relative_bias_)(length, past + length);
  x = input_dropout_(input_norm_(x));
  for (size_t i = 0; i < blocks_.size(); ++i) {
    AttentionContext own = self;
    own.options.window = windows_[i];
    if (windows_[i] != 0) own.rotation = window_rotation;
    x = AsBlock([&] { return blocks_[i](x, own, cross, cache); });
  }
  return final_dropout_(final_norm_(x));
}

}  // namespace lockstep::models
