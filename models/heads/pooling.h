// From the hidden states of a row's tokens to one vector for the row.
#pragma once

#include "models/transformer/transformer.h"

namespace lockstep::models {

// The key in config.json that describes Head::kEmbedding: "pooling" ("mean" or "cls"), "normalize",
// and what else models/hf/sentence_files.h keeps there.
inline constexpr char kEmbeddingKey[] = "sentence_embedding";

// Runs the transformer, and gives [batch, width]. `padding_token` is negative if there is none.
Tensor Pool(const Transformer& transformer, const TensorMap& inputs, Pooling pooling,
            int64_t padding_token);

// Each vector along the last axis, in f32 and with a length of one.
Tensor Normalized(const Tensor& x);

}  // namespace lockstep::models
