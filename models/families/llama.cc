// Llama: the shared decoder as it is, with optional biases.
#include "models/families/llama_like.h"

namespace lockstep::models {
namespace {

TransformerSpec ReadLlama(const Config& config) {
  TransformerSpec spec = ReadLlamaLike(config);
  Config::HeadWidth(spec.width, spec.heads);  // Transformers needs this even with a "head_dim".
  config.Only("sliding_window", {});
  spec.decoder->attention.bias = config.Flag("attention_bias", false);
  spec.decoder->mlp.bias = config.Flag("mlp_bias", false);
  return spec;
}

void ScreenLlama(Json& config) {
  ScreenLlamaLike(config, {});
  Config(config).OnlyFullAttention();
  ScreenRotary(config);
}

}  // namespace

Family LlamaFamily() { return LlamaLikeFamily("llama", "Llama", ReadLlama, ScreenLlama); }

}  // namespace lockstep::models
