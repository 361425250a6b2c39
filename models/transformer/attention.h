// Multi-head attention with its projections: self or cross, grouped-query, and with a cache.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "generation/kv_cache.h"
#include "models/transformer/layer_maker.h"
#include "models/transformer/sublayer_input.h"
#include "ops/math/unpadded.h"

namespace lockstep::models {

// What a stack computes once, for the attention of all its blocks.
struct AttentionContext {
  AttentionOptions options;  // The masks and the bias. Each layer sets its own scale and dropout.
  std::optional<Rotation> rotation;
  Tensor source;  // For cross-attention: what the keys and values are projected from.

  // Both are set if the batch has no padding.
  UnpaddedRows query_rows;
  UnpaddedRows key_rows;
};

class MultiHeadAttention : public nn::Module {
 public:
  MultiHeadAttention(const LayerMaker& maker, int64_t block);

  // `x` and the result are [batch, length, width].
  Tensor operator()(const SublayerInput& x, const AttentionContext& context, KvCache& cache) const;

 private:
  enum Projection : uint8_t { kQuery, kKey, kValue };

  // The heads of the query, and unless it attends to a source, of the key and the value.
  Tensors Project(const Tensor& x, bool is_cross) const;

  std::string CacheName(Projection projection) const;
  bool is_fused() const { return inputs_.size() == 1; }

  int64_t block_;
  int64_t head_width_;
  std::optional<double> scale_;
  double dropout_;
  std::vector<nn::Linear> inputs_;  // One for each Projection, or one for all three.
  LayerFunction query_norm_;
  LayerFunction key_norm_;
  nn::Linear output_;
};

}  // namespace lockstep::models
