#include "models/llama/sharding.h"

namespace lockstep::models {

nn::ShardingPlan LlamaSharding(int64_t heads, int64_t key_heads) {
  return {
      {"embed_tokens.weight", 0},
      {"lm_head.weight", 0},
      {"q_proj.weight", 0, heads},
      {"q_proj.bias", 0, heads},
      {"k_proj.weight", 0, key_heads},
      {"k_proj.bias", 0, key_heads},
      {"v_proj.weight", 0, key_heads},
      {"v_proj.bias", 0, key_heads},
      {"o_proj.weight", 1, heads},
      {"gate_proj.weight", 0},
      {"gate_proj.bias", 0},
      {"up_proj.weight", 0},
      {"up_proj.bias", 0},
      {"down_proj.weight", 1},
  };
}

}  // namespace lockstep::models
