// T5's learned bias on attention scores, by the bucket of each distance from query to key.
#pragma once

#include "models/transformer/layer_maker.h"

namespace lockstep::models {

class RelativeBias {
 public:
  // A causal one has buckets for earlier keys only.
  RelativeBias(const LayerMaker& maker, bool causal);

  // The result is an AttentionOptions::relative_bias.
  Tensor operator()(const Dim& queries, const Dim& keys) const;

  // The same for one query and the keys within its reach. All earlier ones share the first's bias.
  Tensor BehindOneQuery() const { return (*this)(1, reach_ + 1); }

 private:
  int64_t reach_;  // Every greater distance shares this one's bucket.
  nn::Embedding table_;
  Tensor buckets_;  // For the distances from -reach_ to reach_.
};

}  // namespace lockstep::models
