#include "models/families/llama_like.h"

#include <algorithm>

#include "core/text.h"

namespace lockstep::models {
namespace {

int64_t LlamaVocabulary(const Config& config) { return config.Size("vocab_size", 32000); }

StackSpec LlamaDecoder(const Config& config) {
  using enum Layer;
  return {.depth = config.Size("num_hidden_layers", 32, Config::kMaxLayers),
          .module = {.layers = {{kFinalNorm, "model.norm"}}},
          .blocks = "model.layers",
          .attention = {.bias = false,
                        .layers = {{kNorm, "input_layernorm"},
                                   {kQuery, "self_attn.q_proj"},
                                   {kKey, "self_attn.k_proj"},
                                   {kValue, "self_attn.v_proj"},
                                   {kOutput, "self_attn.o_proj"}}},
          .mlp = {.bias = false,
                  .layers = {{kNorm, "post_attention_layernorm"},
                             {kGate, "mlp.gate_proj"},
                             {kUp, "mlp.up_proj"},
                             {kOutput, "mlp.down_proj"}}}};
}

bool IsSliding(const Json& layer_type) {
  Require(layer_type == Json(kFullAttention) || layer_type == Json(kSlidingAttention),
          "\"layer_types\": ", Shortened(layer_type.ToString()), " is not supported");
  return layer_type == Json(kSlidingAttention);
}

void NormalizeLlamaLike(Json& config) {
  config.Set("tie_word_embeddings", config.Bool("tie_word_embeddings", false));
}

}  // namespace

TransformerSpec ReadLlamaLike(const Config& config, Pairing pairing) {
  const int64_t width = config.Size("hidden_size", 4096);
  const int64_t heads = config.Size("num_attention_heads", 32);
  const int64_t key_heads = config.Size("num_key_value_heads", heads);
  const int64_t head_width = config.Size(
      "head_dim", config.json()["head_dim"].is_null() ? Config::HeadWidth(width, heads) : 0, 4096);
  Require(heads % key_heads == 0, "the ", key_heads, " key-value heads do not divide the ", heads,
          " attention heads");
  return {.vocabulary = LlamaVocabulary(config),
          .width = width,
          .mlp_width = config.Size("intermediate_size", 11008),
          .heads = heads,
          .key_heads = key_heads,
          .head_width = head_width,
          .padding_token = config.json().Int("pad_token_id", -1),
          .rotary = Rotary(config, head_width, pairing),
          .norm = NormKind::kRmsNorm,
          .norm_epsilon = config.NonNegative("rms_norm_eps", 1e-6),
          .activation = ActivationNamed(config.json().String("hidden_act", "silu")),
          .attention_dropout = config.Rate("attention_dropout", 0),
          .deviation = SameDeviation(config.NonNegative("initializer_range", 0.02)),
          .token_table = "model.embed_tokens",
          .decoder = LlamaDecoder(config),
          .classifier = DecoderClassifier()};
}

void AddHeadNorms(TransformerSpec& spec) {
  spec.decoder->attention.layers.emplace_back(Layer::kQueryNorm, "self_attn.q_norm");
  spec.decoder->attention.layers.emplace_back(Layer::kKeyNorm, "self_attn.k_norm");
}

int64_t SlidingWindow(const Config& config) {
  return config.json()["sliding_window"].is_null() ? 0
                                                   : config.Size("sliding_window", 0, INT64_MAX);
}

void AddWindows(const Config& config, int64_t window, const std::function<bool(int64_t)>& slides,
                TransformerSpec& spec) {
  StackSpec& stack = spec.decoder ? *spec.decoder : spec.encoder.value();
  const Json& types = config.json()["layer_types"];
  Require(
      types.is_null() || (types.Is<Json::Array>() && std::ssize(types.AsArray()) == stack.depth),
      "\"layer_types\" must be a list of one type for each of the ", stack.depth,
      " \"num_hidden_layers\"");
  for (int64_t block = 0; block < stack.depth; ++block) {
    const bool sliding = types.is_null() ? slides(block) : IsSliding(types.AsArray()[block]);
    Require(!sliding || window != 0, "by \"layer_types\" or its default, layer ", block,
            " has a window, but \"sliding_window\" is null or not in use");
    stack.windows.push_back(sliding ? window : 0);
  }
}

void RequireRotaryByLayerType(const Json& config) {
  const Json& by_type = config["rope_parameters"];
  if (by_type.is_null()) return;
  const auto is_for_a_type = [](const auto& entry) {
    return (entry.first == kFullAttention || entry.first == kSlidingAttention) &&
           (entry.second.is_null() || entry.second.template Is<Json::Object>());
  };
  Require(by_type.Is<Json::Object>() && std::ranges::all_of(by_type.AsObject(), is_for_a_type),
          "\"rope_parameters\" must have its settings under \"", kFullAttention, "\" and \"",
          kSlidingAttention, "\"");
}

void ScreenLlamaLike(Json& config, const Json::Object& defaults) {
  for (const auto& [key, value] : defaults) {
    if (!config.Has(key)) config.Set(key, value);
  }
  Config(config).OnlyPlainOrWindowed(true, false);
  CountPaddingFromStart(config, LlamaVocabulary(Config(config)));
}

Family LlamaLikeFamily(std::string type, const std::string& class_name,
                       TransformerSpec (*read)(const Config& config),
                       void (*screen)(Json& config)) {
  return TransformerFamily(
      read, {.type = std::move(type),
             .architectures = {{Head::kCausalLm, class_name + "ForCausalLM"},
                               {Head::kClassifier, class_name + "ForSequenceClassification"}},
             .base_prefix = "model.",
             .token_table = "model.embed_tokens.weight",
             .output_layer = "lm_head.weight",
             .screen = screen,
             .normalize = NormalizeLlamaLike,
             .is_head = IsInDecoderClassifier});
}

}  // namespace lockstep::models
