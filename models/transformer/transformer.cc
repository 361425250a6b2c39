#include "models/transformer/transformer.h"

namespace lockstep::models {
namespace {

Tensor OptionalInput(const TensorMap& inputs, std::string_view name) {
  const auto found = inputs.find(name);
  return found == inputs.end() ? Tensor() : found->second;
}

}  // namespace

Transformer::Transformer(const LayerMaker& maker)
    : tokens_(maker.Within({.layers = {{Layer::kTokens, maker.spec().token_table}}})
                  .Table(Layer::kTokens, maker.spec().vocabulary, maker.spec().width)) {
  maker.Shard(tokens_.weight(), 0);
  if (const std::optional<StackSpec>& stack = maker.spec().encoder)
    encoder_.emplace(maker.Within(stack->module), *stack, tokens_, /*causal=*/false);
  if (const std::optional<StackSpec>& stack = maker.spec().decoder)
    decoder_.emplace(maker.Within(stack->module), *stack, tokens_, /*causal=*/true);
}

Tensor Transformer::RunFirstStack(const TensorMap& inputs, bool only_firsts) const {
  KvCache none;
  const Stack& stack = encoder_ ? *encoder_ : *decoder_;
  return stack({.ids = inputs.at("input_ids"),
                .mask = OptionalInput(inputs, "attention_mask"),
                .token_types = OptionalInput(inputs, "token_type_ids"),
                .places = TokenPlaces::In(inputs, FirstStack()),
                .only_firsts = only_firsts},
               none);
}

Tensor Transformer::operator()(const TensorMap& inputs) const {
  KvCache none;
  return encoder_ && decoder_ ? Continue(inputs, none) : RunFirstStack(inputs);
}

Tensor Transformer::FirstTokens(const TensorMap& inputs) const {
  return AtPosition(RunFirstStack(inputs, /*only_firsts=*/true), 0);
}

Tensor Transformer::Continue(const TensorMap& inputs, KvCache& cache) const {
  StackInputs decoder_inputs{.ids = inputs.at("decoder_input_ids"),
                             .places = TokenPlaces::In(inputs, SecondStack())};
  if (encoder_) {
    // After the first step the cache has the source's keys and values, and any tensor stands in.
    decoder_inputs.source = cache.reads_source() ? RunFirstStack(inputs) : decoder_inputs.ids;
    decoder_inputs.source_mask = OptionalInput(inputs, "attention_mask");
    if (const auto source = TokenPlaces::In(inputs, FirstStack()))
      decoder_inputs.source_rows = source->rows;
  }
  return (*decoder_)(decoder_inputs, cache);
}

}  // namespace lockstep::models
