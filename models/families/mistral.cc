// Mistral: Llama with a sliding window, in all blocks or in those that "layer_types" names.
#include "models/families/llama_like.h"

namespace lockstep::models {
namespace {

TransformerSpec ReadMistral(const Config& config) {
  TransformerSpec spec = ReadLlamaLike(config);
  const int64_t window = SlidingWindow(config);
  AddWindows(config, window, [&](int64_t) { return window != 0; }, spec);
  return spec;
}

void ScreenMistral(Json& config) {
  ScreenLlamaLike(config, {{"intermediate_size", 14336},
                           {"num_key_value_heads", 8},
                           {"max_position_embeddings", 131072},
                           {"sliding_window", 4096},
                           {"bos_token_id", 1},
                           {"eos_token_id", 2}});
  ScreenRotary(config);
}

}  // namespace

Family MistralFamily() { return LlamaLikeFamily("mistral", "Mistral", ReadMistral, ScreenMistral); }

}  // namespace lockstep::models
