// ERNIE 4.5, without experts: Llama with interleaved rotary pairs, and one switch for all biases.
#include "models/families/llama_like.h"

namespace lockstep::models {
namespace {

TransformerSpec ReadErnie45(const Config& config) {
  TransformerSpec spec = ReadLlamaLike(config, Pairing::kInterleaved);
  spec.decoder->attention.bias = spec.decoder->mlp.bias = config.Flag("use_bias", false);
  spec.attention_dropout = 0;  // Transformers has none here, whatever config.json says.
  return spec;
}

void ScreenErnie45(Json& config) {
  ScreenLlamaLike(config, {{"vocab_size", 103424},
                           {"hidden_size", 1024},
                           {"intermediate_size", 3072},
                           {"num_hidden_layers", 18},
                           {"num_attention_heads", 16},
                           {"num_key_value_heads", 2},
                           {"head_dim", 128},
                           {"max_position_embeddings", 131072},
                           {"rms_norm_eps", 1e-5},
                           {"tie_word_embeddings", true},
                           {"pad_token_id", 0},
                           {"bos_token_id", 1},
                           {"eos_token_id", 2}});
  Config(config).OnlyFullAttention();
  ScreenRotary(config);
  DefaultRotaryBase(config, 500000);
}

}  // namespace

Family Ernie45Family() {
  return LlamaLikeFamily("ernie4_5", "Ernie4_5", ReadErnie45, ScreenErnie45);
}

}  // namespace lockstep::models
