// ModernBERT: an encoder with rotary positions, norms before each sublayer and a gated MLP. Most
// blocks attend within a window on both sides.
#include <cmath>

#include "models/families/bert.h"
#include "models/families/llama_like.h"

namespace lockstep::models {
namespace {

// Older files have the bases under keys of their own, which count where "rope_parameters" has none.
Rotary ModernRotary(const Config& config, std::string_view layer_type, int64_t head_width) {
  const Json& json = config.json();
  Json rope = json["rope_parameters"][layer_type];
  const double base = layer_type == kFullAttention ? json.Double("global_rope_theta", 160000)
                                                   : json.Double("local_rope_theta", 10000);
  rope.Set("rope_theta", rope.Double("rope_theta", base));
  Json own =
      Json::Object{{"rope_parameters", std::move(rope)},
                   {"max_position_embeddings", config.Size("max_position_embeddings", 8192)}};
  ScreenRotary(own);
  return {Config(own), head_width};
}

StackSpec ModernEncoder(const Config& config) {
  using enum Layer;
  return {.depth = config.Size("num_hidden_layers", 22, Config::kMaxLayers),
          .module = {.name = "model",
                     .layers = {{kInputNorm, "embeddings.norm"},
                                {kInputDropout, "embeddings.drop"},
                                {kFinalNorm, "final_norm"}}},
          .blocks = "layers",
          .attention = {.bias = config.Flag("attention_bias", false),
                        .layers = {{kNorm, "attn_norm"},
                                   {kAttention, "attn"},
                                   {kQueryKeyValue, "attn.Wqkv"},
                                   {kOutput, "attn.Wo"},
                                   {kDropout, "attn.out_drop"}}},
          .mlp = {.bias = config.Flag("mlp_bias", false),
                  .layers = {{kNorm, "mlp_norm"},
                             {kGateAndUp, "mlp.Wi"},
                             {kHiddenDropout, "mlp.drop"},
                             {kOutput, "mlp.Wo"}}},
          .first_block_lacks_norm = true};
}

void AddModernHeads(const Config& config, TransformerSpec& spec) {
  using enum Layer;
  const std::string pooling = config.json().String("classifier_pooling", "cls");
  Require(pooling == "cls" || pooling == "mean", "\"classifier_pooling\" must be cls or mean");
  spec.lm_activation = ActivationNamed(config.json().String("classifier_activation", "gelu"));
  std::vector<Layer> unbiased;
  if (!config.Flag("classifier_bias", false)) unbiased = {kTransform, kPooler};
  if (!config.Flag("decoder_bias", true)) unbiased.push_back(kVocabulary);
  spec.lm_head = {
      .unbiased = unbiased,
      .layers = {{kTransform, "head.dense"}, {kNorm, "head.norm"}, {kVocabulary, "decoder"}}};
  spec.tied_bias = "decoder.bias";
  spec.classifier = {.module = {.unbiased = unbiased,
                                .layers = {{kPooler, "head.dense"},
                                           {kNorm, "head.norm"},
                                           {kDropout, "drop"},
                                           {kClassifier, "classifier"}}},
                     .dropout = config.Rate("classifier_dropout", 0),
                     .activation = *spec.lm_activation,
                     .pooling = pooling == "cls" ? Pooling::kFirst : Pooling::kMean};
  spec.token_classifier = spec.classifier;
}

// Transformers cuts its normal distribution off at two deviations. This one has the same spread.
auto ModernDeviation(double usual, int64_t depth) {
  constexpr double kCut = 0.8796;
  return [=](Layer layer, int64_t fan_in) {
    using enum Layer;
    if (layer == kClassifier) return kCut / std::sqrt(fan_in);
    const bool is_input = layer == kTokens || layer == kQueryKeyValue || layer == kGateAndUp;
    return kCut * (is_input ? usual : usual / std::sqrt(2 * depth));
  };
}

TransformerSpec ReadModernBert(const Config& config) {
  const Json& json = config.json();
  const int64_t width = config.Size("hidden_size", 768);
  const int64_t heads = config.Size("num_attention_heads", 12);
  const int64_t head_width = Config::HeadWidth(width, heads);
  const StackSpec encoder = ModernEncoder(config);
  TransformerSpec spec{
      .vocabulary = config.Size("vocab_size", 50368),
      .width = width,
      .mlp_width = config.Size("intermediate_size", 1152),
      .heads = heads,
      .key_heads = heads,
      .head_width = head_width,
      .padding_token = json.Int("pad_token_id", json.Has("pad_token_id") ? -1 : 50283),
      .rotary = ModernRotary(config, kFullAttention, head_width),
      .window_rotary = ModernRotary(config, kSlidingAttention, head_width),
      .norm = config.Flag("norm_bias", false) ? NormKind::kLayerNorm : NormKind::kUnbiasedLayerNorm,
      .norm_epsilon = config.NonNegative("norm_eps", 1e-5),
      .activation = ActivationNamed(json.String("hidden_activation", "gelu")),
      .input_dropout = config.Rate("embedding_dropout", 0),
      .attention_dropout = config.Rate("attention_dropout", 0),
      .dropout = config.Rate("attention_dropout", 0),
      .hidden_dropout = config.Rate("mlp_dropout", 0),
      .deviation = ModernDeviation(config.NonNegative("initializer_range", 0.02), encoder.depth),
      .token_table = "model.embeddings.tok_embeddings",
      .encoder = encoder};
  // How far a token sees to each side.
  const int64_t reach = json["sliding_window"].is_null() ? config.Size("local_attention", 128) / 2
                                                         : SlidingWindow(config);
  const int64_t period = config.Size("global_attn_every_n_layers", 3);
  AddWindows(config, reach + 1, [&](int64_t block) { return block % period != 0; }, spec);
  AddModernHeads(config, spec);
  return spec;
}

void ScreenModernBert(Json& config) {
  const Config keys(config);
  keys.Only("is_decoder", false);
  keys.Only("rope_scaling", {});
  keys.Only("partial_rotary_factor", 1.0);
  keys.Only("initializer_cutoff_factor", 2.0);
  keys.Only("head_dim", ReadModernBert(keys).head_width);
  keys.Only("sparse_pred_ignore_index", kIgnoreLabel);
  RequireRotaryByLayerType(config);
  ScreenEncoder(config, ReadModernBert(keys).vocabulary);
}

bool IsInModernHead(const std::string& name) {
  return name.starts_with("head.") || name.starts_with("decoder.") ||
         name.starts_with("classifier.");
}

}  // namespace

Family ModernBertFamily() {
  return TransformerFamily(ReadModernBert, {.type = "modernbert",
                                            .architectures = EncoderArchitectures("ModernBert"),
                                            .base_prefix = "model.",
                                            .token_table = "model.embeddings.tok_embeddings.weight",
                                            .output_layer = "decoder.weight",
                                            .screen = ScreenModernBert,
                                            .is_head = IsInModernHead});
}

}  // namespace lockstep::models
