#include "models/gpt2/sharding.h"

namespace lockstep::models {

nn::ShardingPlan Gpt2Sharding(int64_t heads) {
  // Its linear weights are [in, out].
  return {
      {"wte.weight", 0},
      {"lm_head.weight", 0},
      {"attn.c_attn.weight", 1, heads, 3},
      {"attn.c_attn.bias", 0, heads, 3},
      {"attn.c_proj.weight", 0, heads},
      {"mlp.c_fc.weight", 1},
      {"mlp.c_fc.bias", 0},
      {"mlp.c_proj.weight", 0},
  };
}

}  // namespace lockstep::models
