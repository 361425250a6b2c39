#include "models/t5/sharding.h"

namespace lockstep::models {

nn::ShardingPlan T5Sharding(int64_t heads) {
  return {
      {"shared.weight", 0},   {"lm_head.weight", 0},  {"relative_attention_bias.weight", 1, heads},
      {"q.weight", 0, heads}, {"k.weight", 0, heads}, {"v.weight", 0, heads},
      {"o.weight", 1, heads}, {"wi.weight", 0},       {"wi_0.weight", 0},
      {"wi_1.weight", 0},     {"wo.weight", 1},
  };
}

}  // namespace lockstep::models
