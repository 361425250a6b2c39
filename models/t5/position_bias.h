// T5's learned bias on attention scores, by the bucket of each distance from query to key.
#pragma once

#include "models/config.h"
#include "nn/layers.h"

namespace lockstep::models::t5 {

class PositionBias {
 public:
  // A causal one has buckets for earlier keys only.
  PositionBias(const nn::Place& place, const Config& config, int64_t heads, bool causal,
               double deviation);

  // As AttentionOptions::relative_bias takes it.
  Tensor operator()(const Dim& queries, const Dim& keys) const;

 private:
  int64_t reach_;  // Every greater distance shares this one's bucket.
  nn::Embedding table_;
  Tensor buckets_;  // For the distances from -reach_ to reach_.
};

}  // namespace lockstep::models::t5
