#include "models/ernie/sharding.h"

namespace lockstep::models {

nn::ShardingPlan ErnieSharding(int64_t heads) {
  // The first that matches applies, so attention's output comes before the block's.
  return {
      {"word_embeddings.weight", 0},
      {"predictions.decoder.weight", 0},
      {"predictions.decoder.bias", 0},
      {"predictions.bias", 0},
      {"query.weight", 0, heads},
      {"query.bias", 0, heads},
      {"key.weight", 0, heads},
      {"key.bias", 0, heads},
      {"value.weight", 0, heads},
      {"value.bias", 0, heads},
      {"attention.output.dense.weight", 1, heads},
      {"intermediate.dense.weight", 0},
      {"intermediate.dense.bias", 0},
      {"output.dense.weight", 1},
  };
}

}  // namespace lockstep::models
