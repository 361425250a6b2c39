// Qwen2 is Llama with biases on the query, the key and the value. Qwen3 has a norm over each head
// in their place. In both, the later blocks may have a sliding window.
#include "models/families/llama_like.h"

namespace lockstep::models {
namespace {

TransformerSpec ReadQwen(const Config& config) {
  TransformerSpec spec = ReadLlamaLike(config);
  const int64_t window = config.Flag("use_sliding_window", false) ? SlidingWindow(config) : 0;
  const int64_t first = config.json().Int("max_window_layers", 28);
  AddWindows(config, window, [&](int64_t block) { return window != 0 && block >= first; }, spec);
  return spec;
}

TransformerSpec ReadQwen2(const Config& config) {
  TransformerSpec spec = ReadQwen(config);
  spec.decoder->attention.bias = true;
  spec.decoder->attention.unbiased = {Layer::kOutput};
  return spec;
}

TransformerSpec ReadQwen3(const Config& config) {
  TransformerSpec spec = ReadQwen(config);
  spec.decoder->attention.bias = config.Flag("attention_bias", false);
  AddHeadNorms(spec);
  return spec;
}

void ScreenQwen(Json& config) {
  ScreenLlamaLike(config, {{"vocab_size", 151936},
                           {"intermediate_size", 22016},
                           {"num_key_value_heads", 32},
                           {"max_position_embeddings", 32768},
                           {"sliding_window", 4096}});
  ScreenRotary(config);
}

void ScreenQwen3(Json& config) {
  config.Set("head_dim", config.Int("head_dim", 128));
  ScreenQwen(config);
}

}  // namespace

Family Qwen2Family() { return LlamaLikeFamily("qwen2", "Qwen2", ReadQwen2, ScreenQwen); }
Family Qwen3Family() { return LlamaLikeFamily("qwen3", "Qwen3", ReadQwen3, ScreenQwen3); }

}  // namespace lockstep::models
