// T5: an encoder and a decoder with relative position biases. T5 v1.1 has a gated MLP, and an
// output layer of its own.
#include <cmath>

#include "absl/strings/strip.h"
#include "models/families/built_in.h"

namespace lockstep::models {
namespace {

ModuleSpec T5Attention(const std::string& name, const std::string& kind) {
  using enum Layer;
  return {.name = name,
          .bias = false,
          .layers = {{kQuery, kind + ".q"},
                     {kKey, kind + ".k"},
                     {kValue, kind + ".v"},
                     {kOutput, kind + ".o"},
                     {kNorm, "layer_norm"},
                     {kDropout, "dropout"}}};
}

ModuleSpec T5Mlp(const std::string& name, bool gated) {
  using enum Layer;
  ModuleSpec mlp{
      .name = name,
      .bias = false,
      .layers = {{gated ? kGate : kUp, gated ? "DenseReluDense.wi_0" : "DenseReluDense.wi"},
                 {kOutput, "DenseReluDense.wo"},
                 {kNorm, "layer_norm"},
                 {kHiddenDropout, "dropout"},
                 {kDropout, "dropout"}}};
  if (gated) mlp.layers.emplace_back(kUp, "DenseReluDense.wi_1");
  return mlp;
}

StackSpec T5Stack(bool decoder, int64_t depth, bool gated) {
  using enum Layer;
  StackSpec stack{.depth = depth,
                  .module = {.name = decoder ? "decoder" : "encoder",
                             .layers = {{kRelativeBias,
                                         "block.0.layer.0.SelfAttention.relative_attention_bias"},
                                        {kFinalNorm, "final_layer_norm"},
                                        {kInputDropout, "dropout"},
                                        {kFinalDropout, "dropout"}}},
                  .blocks = "block",
                  .attention = T5Attention("layer.0", "SelfAttention"),
                  .mlp = T5Mlp(decoder ? "layer.2" : "layer.1", gated)};
  if (decoder) stack.cross_attention = T5Attention("layer.1", "EncDecAttention");
  return stack;
}

std::string T5MlpKind(const Json& config) { return config.String("feed_forward_proj", "relu"); }

int64_t T5Depth(const Config& config, bool decoder) {
  const int64_t depth = config.Size("num_layers", 6, Config::kMaxLayers);
  return decoder ? config.Size("num_decoder_layers", depth, Config::kMaxLayers) : depth;
}

TransformerSpec ReadT5(const Config& config) {
  const int64_t width = config.Size("d_model", 512);
  const int64_t head_width = config.Size("d_kv", 64);
  const int64_t heads = config.Size("num_heads", 8);
  const double dropout = config.Rate("dropout_rate", 0.1);
  const std::string mlp = T5MlpKind(config.json());
  const bool gated = mlp.starts_with("gated-");
  const std::string activation(mlp == "gated-gelu" ? "gelu_new" : absl::StripPrefix(mlp, "gated-"));
  const int64_t buckets = config.Size("relative_attention_num_buckets", 32);
  const int64_t reach = config.Size("relative_attention_max_distance", 128, 1 << 20);
  Require(buckets >= 4 && reach > buckets / 2,
          "\"relative_attention_num_buckets\" must be at least 4, and below twice "
          "\"relative_attention_max_distance\"");
  const double factor = config.NonNegative("initializer_factor", 1);
  // T5 does not scale attention scores or normalise by fan-in, so the initial weights do.
  const auto deviation = [=](Layer layer, int64_t fan_in) {
    if (layer == Layer::kTokens || layer == Layer::kVocabulary) return factor;
    return factor / std::sqrt(layer == Layer::kQuery ? fan_in * head_width : fan_in);
  };
  config.Only("pruned_heads", Json::Object());
  config.Only("is_encoder_decoder", true);
  return {.vocabulary = config.Size("vocab_size", 32128),
          .width = width,
          .mlp_width = config.Size("d_ff", 2048),
          .heads = heads,
          .key_heads = heads,
          .head_width = head_width,
          .relative_buckets = buckets,
          .relative_reach = reach,
          .norm = NormKind::kRmsNorm,
          .norm_epsilon = config.NonNegative("layer_norm_epsilon", 1e-6),
          .activation = ActivationNamed(config.json().String("dense_act_fn", activation)),
          // Flan-T5's values there are past fp16's range, so Transformers does the same.
          .mlp_output_avoids_fp16 = true,
          .attention_scale = 1,
          .output_scale = config.Flag("scale_decoder_outputs", true) ? 1 / std::sqrt(width) : 1,
          .input_dropout = dropout,
          .attention_dropout = dropout,
          .dropout = dropout,
          .deviation = deviation,
          .token_table = "shared",
          .encoder = T5Stack(/*decoder=*/false, T5Depth(config, /*decoder=*/false), gated),
          .decoder = T5Stack(/*decoder=*/true, T5Depth(config, /*decoder=*/true), gated)};
}

void ScreenT5(Json& config) {
  const Config keys(config);
  keys.OnlyPlain({}, true);
  keys.Only("is_gated_act", T5MlpKind(config).starts_with("gated-"));
  // Transformers lets the common names of sizes win, once the decoder's depth is settled.
  if (config.Has("num_hidden_layers"))
    config.Set("num_decoder_layers", T5Depth(keys, /*decoder=*/true));
  RenameKeys(config, {{"hidden_size", "d_model"},
                      {"head_dim", "d_kv"},
                      {"num_attention_heads", "num_heads"},
                      {"num_hidden_layers", "num_layers"}});
}

// In older files, the key for tying also says whether the decoder's output is scaled.
void NormalizeT5(Json& config) {
  config.Set("scale_decoder_outputs",
             config.Bool("scale_decoder_outputs", config.Bool("tie_word_embeddings", true)));
  config.Set("decoder_start_token_id",
             config.Int("decoder_start_token_id", config.Int("pad_token_id", 0)));
  if (!config.Has("eos_token_id")) config.Set("eos_token_id", 1);
}

std::vector<std::string> T5Aliases(const std::string& name) {
  if (name != "shared.weight") return {};
  return {"encoder.embed_tokens.weight", "decoder.embed_tokens.weight"};
}

}  // namespace

Family T5Family() {
  return TransformerFamily(ReadT5,
                           {.type = "t5",
                            .architectures = {{Head::kSeq2Seq, "T5ForConditionalGeneration"}},
                            .token_table = "shared.weight",
                            .output_layer = "lm_head.weight",
                            .screen = ScreenT5,
                            .normalize = NormalizeT5,
                            .aliases = T5Aliases});
}

}  // namespace lockstep::models
