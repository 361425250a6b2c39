// A model without its head: a token table with an encoder, a decoder or both.
#pragma once

#include <optional>

#include "models/transformer/stack.h"

namespace lockstep::models {

// Inputs have Transformers' names, and results are the last hidden states, [batch, length, width].
class Transformer {
 public:
  explicit Transformer(const LayerMaker& maker);

  // Reads "input_ids", and any "attention_mask" and "token_type_ids". With both stacks, those go to
  // the encoder, and "decoder_input_ids" to the decoder. A batch without padding has each stack's
  // TokenPlaces in place of the mask.
  Tensor operator()(const TensorMap& inputs) const;

  // [batch, width]: the encoder's states of each row's first token. Its last MLP skips the others.
  Tensor FirstTokens(const TensorMap& inputs) const;

  // Runs the decoder on "decoder_input_ids", which follow what `cache` holds.
  Tensor Continue(const TensorMap& inputs, KvCache& cache) const;

  bool has_decoder() const { return decoder_.has_value(); }
  const Tensor& token_table() const { return tokens_.weight(); }

 private:
  // The encoder if there is one, or else the decoder, on "input_ids".
  Tensor RunFirstStack(const TensorMap& inputs, bool only_firsts = false) const;

  nn::Embedding tokens_;
  std::optional<Stack> encoder_;
  std::optional<Stack> decoder_;
};

}  // namespace lockstep::models
