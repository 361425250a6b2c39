// An encoder or a decoder: embeddings, positions and blocks. A decoder is a causal stack.
#pragma once

#include <optional>
#include <vector>

#include "models/transformer/block.h"
#include "models/transformer/relative_bias.h"
#include "models/transformer/token_places.h"

namespace lockstep::models {

// All but the ids may be undefined.
struct StackInputs {
  Tensor ids;  // i64 [batch, length]. They follow the tokens that the cache holds.
  Tensor mask;
  Tensor token_types;
  Tensor source;  // The encoder's output, for cross-attention.
  Tensor source_mask;

  // In place of the masks, if the batch has no padding. The ids are then [1, tokens].
  std::optional<TokenPlaces> places;
  UnpaddedRows source_rows;

  // Only each row's first token will be read, so without padding the result is [batch, 1, width].
  bool only_firsts = false;
};

class Stack : public nn::Module {
 public:
  // `maker` is that of `stack.module`.
  Stack(const LayerMaker& maker, const StackSpec& stack, nn::Embedding tokens, bool causal);

  // [batch, length, width]
  Tensor operator()(const StackInputs& inputs, KvCache& cache) const;

 private:
  Tensor Embed(const StackInputs& inputs, const Tensor& positions) const;

  bool causal_;
  int64_t padding_token_;
  bool positions_follow_padding_;
  std::optional<double> token_scale_;
  std::vector<int64_t> windows_;  // One for each block.
  nn::Embedding tokens_;
  std::optional<nn::Embedding> positions_;
  std::optional<nn::Embedding> token_types_;
  std::optional<nn::Embedding> task_types_;
  std::optional<Rotary> rotary_;
  std::optional<Rotary> window_rotary_;
  std::optional<RelativeBias> relative_bias_;
  LayerFunction input_norm_;
  LayerFunction input_dropout_;
  std::vector<TransformerBlock> blocks_;
  LayerFunction final_norm_;
  LayerFunction final_dropout_;
};

}  // namespace lockstep::models
