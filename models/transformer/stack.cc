#include "models/transformer/stack.h"

#include "amp/autocast.h"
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

// i64 [batch, length]: each token's place among those that are not `padding`, or else -1.
Tensor PlacesAmongOthers(const Tensor& ids, int64_t padding) {
  const amp::AutocastScope off({.dtype = DType::kF32});
  const Tensor counts = Cast(NotEqual(ids, static_cast<double>(padding)), DType::kF32);
  const Tensor places = Arange(ids.dim(1));
  const Tensor up_to = Cast(LessEqual(Unsqueeze(places, 1), places), DType::kF32);
  return Cast(MatMul(counts, up_to) * counts - 1, DType::kI64);
}

// `tokens` is [1, tokens, ...].
UnpaddedRows OnContextRanks(UnpaddedRows rows, const Tensor& tokens) {
  rows.runs = DivideTokens(distributed::Axis::kContext, 1, tokens.dim(1));
  return rows;
}

// Sequence parallelism. It saves what the backward pass would keep, so inference goes without.
UnpaddedRows OnTensorRanks(UnpaddedRows rows, const Tensor& tokens) {
  if (rows && Context().grad_enabled)
    rows.runs = DivideTokens(distributed::Axis::kTensor, 1, tokens.dim(1), rows.runs);
  return rows;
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
      positions_follow_padding_(maker.spec().positions_follow_padding),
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

Tensor Stack::Embed(const StackInputs& inputs, const Tensor& positions) const {
  // A pipeline's stages follow the order of the lookups, and a decoder's begin with its positions.
  const Tensor continued = positions_ && causal_ ? (*positions_)(positions) : Tensor();
  const Tensor first_row = token_types_ || task_types_ ? Zeros({}, DType::kI64) : Tensor();
  Tensor x = EmbedTokens(tokens_, inputs.ids, padding_token_);
  if (token_scale_) x = x * *token_scale_;
  if (token_types_)
    x = x + (*token_types_)(inputs.token_types.defined() ? inputs.token_types : first_row);
  if (positions_follow_padding_) {
    const Tensor places = inputs.places ? positions : PlacesAmongOthers(inputs.ids, padding_token_);
    const Tensor first = Full({}, static_cast<double>(padding_token_ + 1), DType::kI64);
    x = x + EmbedTokens(positions_.value(), places + first, padding_token_);
  } else if (positions_) {
    x = x + (causal_ ? continued : (*positions_)(positions));
  }
  if (task_types_) x = x + (*task_types_)(first_row);
  return x;
}

Tensor Stack::operator()(const StackInputs& inputs, KvCache& cache) const {
  const ModuleScope scope = Enter();
  const Dim past = cache.length();
  const std::optional<TokenPlaces>& places = inputs.places;
  const UnpaddedRows rows = places ? OnContextRanks(places->rows, inputs.ids) : UnpaddedRows();
  const UnpaddedRows source_rows = places && inputs.source_rows
                                       ? OnContextRanks(inputs.source_rows, inputs.source)
                                       : inputs.source_rows;
  const Dim& length = places ? rows.longest : inputs.ids.dim(1);
  const bool paged = cache.is_paged();
  const Tensor positions =
      places ? places->positions : (paged ? cache.positions() : PositionsAfter(past, length));
  AttentionContext self{.options = {.causal = causal_, .key_mask = inputs.mask},
                        .query_rows = rows,
                        .key_rows = rows};
  const AttentionContext cross{.options = {.key_mask = inputs.source_mask},
                               .source = TakeRun(inputs.source, source_rows.runs),
                               .query_rows = rows,
                               .key_rows = source_rows};
  const auto rotation_of = [&](const Rotary& rotary) {
    if (paged) return rotary.At(positions, cache.row_lengths());
    if (!places) return rotary.At(positions, LengthAsTensor(past + length, DType::kI64));
    const Tensor own = TakeRun(positions, rows.runs);
    return rotary.At(own, TakeRun(places->row_lengths, rows.runs));
  };
  if (rotary_) self.rotation = rotation_of(*rotary_);
  const auto window_rotation = window_rotary_ ? rotation_of(*window_rotary_) : self.rotation;
  // The lookups keep only their ids for the backward pass, so every rank does all of them.
  const UnpaddedRows stream = OnTensorRanks(rows, inputs.ids);
  Tensor x = TakeRun(Embed(inputs, positions), stream.runs);
  if (relative_bias_) {
    self.options.relative_bias =
        paged ? relative_bias_->BehindOneQuery() : (*relative_bias_)(length, past + length);
  }
  const UnpaddedScope unpadded(stream);
  x = input_dropout_(input_norm_(x));
  const bool only_firsts = places && inputs.only_firsts;
  for (size_t i = 0; i < blocks_.size(); ++i) {
    AttentionContext own = self;
    own.options.window = windows_[i];
    if (windows_[i] != 0) own.rotation = window_rotation;
    x = AsBlock(
        [&] { return blocks_[i](x, own, cross, cache, only_firsts && i + 1 == blocks_.size()); });
  }
  const UnpaddedScope remaining(only_firsts ? UnpaddedRows() : stream);
  return GatherRuns(final_dropout_(final_norm_(x)), Context().token_runs);
}

}  // namespace lockstep::models
