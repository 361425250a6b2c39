// Gemma 3's text model: Llama with four norms in a block and one over each head, which all scale by
// one plus their weight. Most blocks have a sliding window, and rotary positions of their own.
#include <cmath>

#include "models/families/llama_like.h"

namespace lockstep::models {
namespace {

// The rotary settings of one type of layer. Older files have them under keys of their own, of which
// "rope_scaling" wins, and the bases count only where "rope_parameters" has none.
Json GemmaRope(const Json& config, std::string_view layer_type) {
  const bool full = layer_type == kFullAttention;
  Json rope = config["rope_parameters"][layer_type];
  if (full && !config["rope_scaling"].is_null()) {
    const Json& scaling = config["rope_scaling"];
    // Transformers 4 would apply such a scaling, and Transformers 5 would not.
    Require(scaling.Is<Json::Object>() && (scaling.Has("rope_type") || !scaling.Has("type")),
            "\"rope_scaling\" must be an object that has its type under \"rope_type\"");
    for (const auto& [key, value] : scaling.AsObject()) rope.Set(key, value);
  }
  const double base =
      full ? config.Double("rope_theta", 1e6) : config.Double("rope_local_base_freq", 1e4);
  rope.Set("rope_theta", rope.Double("rope_theta", base));
  return rope;
}

// The config.json of a Llama whose layers are all of that type.
Json GemmaAsLlama(const Json& config, std::string_view layer_type) {
  Json llama = config;
  llama.Set("hidden_act", config.String("hidden_activation", "gelu_pytorch_tanh"));
  llama.Set("rope_parameters", GemmaRope(config, layer_type));
  llama.Erase("rope_scaling");
  llama.Erase("original_max_position_embeddings");
  ScreenRotary(llama);
  return llama;
}

double GemmaPositive(const Config& config, const char* key, double fallback) {
  const double value = config.json().Double(key, fallback);
  Require(value >= 1e-30 && value <= 1e30, "\"", key, "\" must be from 1e-30 to 1e30, not ", value);
  return value;
}

TransformerSpec ReadGemma3(const Config& config) {
  TransformerSpec spec = ReadLlamaLike(Config(GemmaAsLlama(config.json(), kFullAttention)));
  Config::HeadWidth(spec.width, spec.heads);  // Transformers needs this even with a "head_dim".
  spec.window_rotary =
      Rotary(Config(GemmaAsLlama(config.json(), kSlidingAttention)), spec.head_width);
  const int64_t period = config.Size("sliding_window_pattern", 6);
  AddWindows(
      config, SlidingWindow(config), [&](int64_t block) { return (block + 1) % period != 0; },
      spec);

  spec.norm = NormKind::kOffsetRmsNorm;
  spec.token_scale = std::sqrt(spec.width);
  spec.attention_scale = 1 / std::sqrt(GemmaPositive(config, "query_pre_attn_scalar", 256));
  if (!config.json()["final_logit_softcapping"].is_null())
    spec.logit_cap = GemmaPositive(config, "final_logit_softcapping", 0);

  AddHeadNorms(spec);
  StackSpec& decoder = *spec.decoder;
  decoder.attention.bias = config.Flag("attention_bias", false);
  // This name is Llama's for the norm before the MLP.
  decoder.attention.layers.emplace_back(Layer::kOutputNorm, "post_attention_layernorm");
  decoder.mlp.layers.front() = {Layer::kNorm, "pre_feedforward_layernorm"};
  decoder.mlp.layers.emplace_back(Layer::kOutputNorm, "post_feedforward_layernorm");
  return spec;
}

void ScreenGemma3(Json& config) {
  ScreenLlamaLike(config, {{"vocab_size", 262208},
                           {"hidden_size", 2304},
                           {"intermediate_size", 9216},
                           {"num_hidden_layers", 26},
                           {"num_attention_heads", 8},
                           {"num_key_value_heads", 4},
                           {"head_dim", 256},
                           {"max_position_embeddings", 131072},
                           {"sliding_window", 4096},
                           {"tie_word_embeddings", true},
                           {"pad_token_id", 0},
                           {"eos_token_id", 1},
                           {"bos_token_id", 2}});
  Config(config).Only("attn_logit_softcapping", {});
  Config(config).Only("use_bidirectional_attention", false);
  RequireRotaryByLayerType(config);
}

}  // namespace

Family Gemma3Family() {
  Family family = LlamaLikeFamily("gemma3_text", "Gemma3", ReadGemma3, ScreenGemma3);
  family.architectures.back().second = "Gemma3TextForSequenceClassification";
  return family;
}

}  // namespace lockstep::models
