// GPT-2: a decoder with learned positions, a fused query, key and value, and [in, out] weights.
#include <cmath>

#include "models/families/built_in.h"

namespace lockstep::models {
namespace {

StackSpec Gpt2Decoder(int64_t depth) {
  using enum Layer;
  return {.depth = depth,
          .module = {.layers = {{kPositions, "transformer.wpe"},
                                {kInputDropout, "transformer.drop"},
                                {kFinalNorm, "transformer.ln_f"}}},
          .blocks = "transformer.h",
          .attention = {.layout = WeightLayout::kInOut,
                        .layers = {{kNorm, "ln_1"},
                                   {kAttention, "attn"},
                                   {kQueryKeyValue, "attn.c_attn"},
                                   {kOutput, "attn.c_proj"},
                                   {kDropout, "attn.resid_dropout"}}},
          .mlp = {.layout = WeightLayout::kInOut,
                  .layers = {{kNorm, "ln_2"},
                             {kUp, "mlp.c_fc"},
                             {kOutput, "mlp.c_proj"},
                             {kDropout, "mlp.dropout"}}}};
}

TransformerSpec ReadGpt2(const Config& config) {
  const int64_t width = config.Size("n_embd", 768);
  const int64_t depth = config.Size("n_layer", 12, Config::kMaxLayers);
  const int64_t heads = config.Size("n_head", 12);
  const int64_t head_width = Config::HeadWidth(width, heads);
  const double usual = config.NonNegative("initializer_range", 0.02);
  // Each block adds two outputs to the residual stream, so they start smaller.
  const auto deviation = [=](Layer layer, int64_t) {
    return layer == Layer::kOutput ? usual / std::sqrt(2 * depth) : usual;
  };
  config.Only("add_cross_attention", false);
  config.Only("pruned_heads", Json::Object());
  return {
      .vocabulary = config.Size("vocab_size", 50257),
      .width = width,
      .mlp_width = config.Size("n_inner", 4 * width),
      .heads = heads,
      .key_heads = heads,
      .head_width = head_width,
      .positions = config.Size("n_positions", 1024),
      .norm = NormKind::kLayerNorm,
      .norm_epsilon = config.NonNegative("layer_norm_epsilon", 1e-5),
      .activation = ActivationNamed(config.json().String("activation_function", "gelu_new")),
      .attention_scale = config.Flag("scale_attn_weights", true) ? 1 / std::sqrt(head_width) : 1,
      .scale_by_inverse_layer = config.Flag("scale_attn_by_inverse_layer_idx", false),
      .input_dropout = config.Rate("embd_pdrop", 0.1),
      .attention_dropout = config.Rate("attn_pdrop", 0.1),
      .dropout = config.Rate("resid_pdrop", 0.1),
      .deviation = deviation,
      .token_table = "transformer.wte",
      .decoder = Gpt2Decoder(depth),
      .classifier = DecoderClassifier()};
}

void ScreenGpt2(Json& config) { Config(config).OnlyPlain(true, false); }

// Transformers takes the common names of these sizes too, and lets them win.
void NormalizeGpt2(Json& config) {
  RenameKeys(config, {{"hidden_size", "n_embd"},
                      {"max_position_embeddings", "n_positions"},
                      {"num_attention_heads", "n_head"},
                      {"num_hidden_layers", "n_layer"}});
}

}  // namespace

Family Gpt2Family() {
  return TransformerFamily(ReadGpt2,
                           {.type = "gpt2",
                            .architectures = {{Head::kCausalLm, "GPT2LMHeadModel"},
                                              {Head::kClassifier, "GPT2ForSequenceClassification"}},
                            .base_prefix = "transformer.",
                            .token_table = "transformer.wte.weight",
                            .output_layer = "lm_head.weight",
                            .screen = ScreenGpt2,
                            .normalize = NormalizeGpt2,
                            .is_head = IsInDecoderClassifier});
}

}  // namespace lockstep::models
