#include "models/llama/llama.h"

#include "models/causal_model.h"
#include "models/llama/rotary.h"
#include "models/llama/sharding.h"
#include "models/sequence.h"
#include "nn/layers.h"

namespace lockstep::models {
namespace {

struct Settings {
  explicit Settings(const Config& config) : c(config) {
    Require(heads % key_heads == 0, "the ", key_heads, " key-value heads do not divide the ", heads,
            " attention heads");
    c.Only("sliding_window", {});
  }

  nn::LinearOptions Projection(const char* bias_key) const {
    return {.bias = c.Flag(bias_key, false), .initializer = nn::Normal(deviation)};
  }

  const Config& c;
  int64_t vocabulary = c.Size("vocab_size", 32000);
  int64_t width = c.Size("hidden_size", 4096);
  int64_t inner = c.Size("intermediate_size", 11008);
  int64_t layers = c.Size("num_hidden_layers", 32, Config::kMaxLayers);
  int64_t heads = c.Size("num_attention_heads", 32);
  int64_t key_heads = c.Size("num_key_value_heads", heads);
  int64_t head_width = c.Size("head_dim", Config::HeadWidth(width, heads), 4096);
  double epsilon = c.NonNegative("rms_norm_eps", 1e-6);
  double deviation = c.NonNegative("initializer_range", 0.02);
};

class Layer : public nn::Module {
 public:
  Layer(const nn::Place& place, const Settings& s)
      : Module(place),
        head_width_(s.head_width),
        dropout_(s.c.Rate("attention_dropout", 0)),
        activation_(ActivationNamed(s.c.json().String("hidden_act", "silu"))),
        attention_norm_(Child("input_layernorm"), s.width, s.epsilon),
        query_(Child("self_attn.q_proj"), s.width, s.heads * s.head_width,
               s.Projection("attention_bias")),
        key_(Child("self_attn.k_proj"), s.width, s.key_heads * s.head_width,
             s.Projection("attention_bias")),
        value_(Child("self_attn.v_proj"), s.width, s.key_heads * s.head_width,
               s.Projection("attention_bias")),
        out_(Child("self_attn.o_proj"), s.heads * s.head_width, s.width,
             s.Projection("attention_bias")),
        mlp_norm_(Child("post_attention_layernorm"), s.width, s.epsilon),
        gate_(Child("mlp.gate_proj"), s.width, s.inner, s.Projection("mlp_bias")),
        up_(Child("mlp.up_proj"), s.width, s.inner, s.Projection("mlp_bias")),
        down_(Child("mlp.down_proj"), s.inner, s.width, s.Projection("mlp_bias")) {}

  Tensor operator()(Tensor x, const llama::Rotation& rotate, KvCache& cache) const {
    const ModuleScope scope = Enter();
    Tensor normed = attention_norm_(x);
    const Tensor query = rotate(SplitHeads(query_(normed), head_width_));
    const Tensor key = cache.Extend(key_.path(), rotate(SplitHeads(key_(normed), head_width_)));
    const Tensor value = cache.Extend(value_.path(), SplitHeads(value_(normed), head_width_));
    x = x + out_(JoinHeads(Attention(query, key, value,
                                     {.causal = true, .dropout = training() ? dropout_ : 0})));
    normed = mlp_norm_(x);
    const Tensor gate = activation_(gate_(normed));
    return x + down_(gate * up_(normed));
  }

 private:
  int64_t head_width_;
  double dropout_;
  Activation activation_;
  nn::RmsNorm attention_norm_;
  nn::Linear query_;
  nn::Linear key_;
  nn::Linear value_;
  nn::Linear out_;
  nn::RmsNorm mlp_norm_;
  nn::Linear gate_;
  nn::Linear up_;
  nn::Linear down_;
};

class Llama final : public CausalModel {
 public:
  Llama(const nn::Place& place, const Settings& s)
      : CausalModel(place),
        padding_(s.c.json().Int("pad_token_id", -1)),
        tokens_(Child("model.embed_tokens"), s.vocabulary, s.width, nn::Normal(s.deviation)),
        rotary_(s.c, s.head_width),
        norm_(Child("model.norm"), s.width, s.epsilon) {
    for (int64_t i = 0; i < s.layers; ++i)
      layers_.emplace_back(Child(absl::StrCat("model.layers.", i)), s);
    AddOutputLayer(s.c, tokens_.weight(), s.deviation);
  }

 private:
  Tensor Hidden(const Tensor& ids, KvCache& cache) const override {
    const llama::Rotation rotation = rotary_.At(cache.length(), ids.dim(1));
    Tensor x = EmbedTokens(tokens_, ids, padding_);
    for (const Layer& layer : layers_) x = AsBlock([&] { return layer(x, rotation, cache); });
    return norm_(x);
  }

  int64_t padding_;
  nn::Embedding tokens_;
  llama::Rotary rotary_;
  std::vector<Layer> layers_;
  nn::RmsNorm norm_;
};

}  // namespace

Family LlamaFamily() {
  return {.type = "llama",
          .architectures = {{Head::kCausalLm, "LlamaForCausalLM"}},
          .base_prefix = "model.",
          .token_table = "model.embed_tokens.weight",
          .output_layer = "lm_head.weight",
          .normalize =
              [](Json& config) {
                config.Set("tie_word_embeddings", config.Bool("tie_word_embeddings", false));
              },
          .limits =
              [](const Config& config) {
                const Settings s(config);
                return Limits{s.vocabulary, llama::Rotary(config, s.head_width).positions()};
              },
          .make = [](const nn::Place& place, const Config& config, Head) -> std::unique_ptr<Model> {
            return std::make_unique<Llama>(place, Settings(config));
          },
          .sharding =
              [](const Config& config) {
                const Settings s(config);
                return LlamaSharding(s.heads, s.key_heads);
              }};
}

}  // namespace lockstep::models
