// Gathers a tokenizer's added tokens from the four files that may name them, with Transformers'
// rules for which file wins.
#pragma once

#include "data/tokenizer/folder/classes.h"

namespace lockstep::tokenizer {

// Lays special_tokens_map.json over tokenizer_config.json, and then the class's defaults under it.
void SettleSpecialTokens(Class type, Tokenizer::Pipeline& pipeline);

// Adds them to a pipeline that has its vocabulary. `description` is the tokenizer.json before its
// class rebuilt it, or what stands for one.
void AddConfiguredTokens(Class type, const Json& description, Tokenizer::Pipeline& pipeline);

// T5's placeholders for spans, from <extra_id_0> on.
Words Sentinels(const Json& config);

}  // namespace lockstep::tokenizer
