#include "models/gpt2/gpt2.h"

#include <cmath>

#include "models/causal_model.h"
#include "models/gpt2/sharding.h"
#include "models/sequence.h"
#include "nn/layers.h"

namespace lockstep::models {
namespace {

struct Settings {
  explicit Settings(const Config& config) : c(config) {
    c.Only("add_cross_attention", false);
    c.Only("pruned_heads", Json::Object());
  }

  const Config& c;
  int64_t vocabulary = c.Size("vocab_size", 50257);
  int64_t positions = c.Size("n_positions", 1024);
  int64_t width = c.Size("n_embd", 768);
  int64_t inner = c.Size("n_inner", 4 * width);
  int64_t layers = c.Size("n_layer", 12, Config::kMaxLayers);
  int64_t heads = c.Size("n_head", 12);
  int64_t head_width = Config::HeadWidth(width, heads);
  double epsilon = c.NonNegative("layer_norm_epsilon", 1e-5);
  double deviation = c.NonNegative("initializer_range", 0.02);
  double residual_dropout = c.Rate("resid_pdrop", 0.1);

  nn::LinearOptions Projection() const {
    return {.layout = WeightLayout::kInOut, .initializer = nn::Normal(deviation)};
  }

  // Smaller, since each block adds two of these to the residual stream.
  nn::LinearOptions ResidualProjection() const {
    return {.layout = WeightLayout::kInOut,
            .initializer = nn::Normal(deviation / std::sqrt(2 * layers))};
  }
};

class SelfAttention : public nn::Module {
 public:
  SelfAttention(const nn::Place& place, const Settings& s, int64_t layer)
      : Module(place),
        head_width_(s.head_width),
        scale_((s.c.Flag("scale_attn_weights", true) ? 1 / std::sqrt(s.head_width) : 1) /
               static_cast<double>(s.c.Flag("scale_attn_by_inverse_layer_idx", false) ? layer + 1
                                                                                      : 1)),
        rate_(s.c.Rate("attn_pdrop", 0.1)),
        in_(Child("c_attn"), s.width, 3 * s.width, s.Projection()),
        out_(Child("c_proj"), s.width, s.width, s.ResidualProjection()),
        dropout_(Child("resid_dropout"), s.residual_dropout) {}

  Tensor operator()(const Tensor& x, KvCache& cache) const {
    const ModuleScope scope = Enter();
    const Tensor joint = SplitHeads(in_(x), head_width_);
    const Tensors parts = Split(joint, 2, Shape(3, joint.dim(2).value() / 3));
    const Tensor key = cache.Extend(path() + ".key", parts[1]);
    const Tensor value = cache.Extend(path() + ".value", parts[2]);
    const Tensor mixed = Attention(
        parts[0], key, value, {.causal = true, .scale = scale_, .dropout = training() ? rate_ : 0});
    return dropout_(out_(JoinHeads(mixed)));
  }

 private:
  int64_t head_width_;
  double scale_;
  double rate_;
  nn::Linear in_;
  nn::Linear out_;
  nn::Dropout dropout_;
};

class Block : public nn::Module {
 public:
  Block(const nn::Place& place, const Settings& s, int64_t layer)
      : Module(place),
        attention_norm_(Child("ln_1"), s.width, s.epsilon),
        attention_(Child("attn"), s, layer),
        mlp_norm_(Child("ln_2"), s.width, s.epsilon),
        up_(Child("mlp.c_fc"), s.width, s.inner, s.Projection()),
        activation_(ActivationNamed(s.c.json().String("activation_function", "gelu_new"))),
        down_(Child("mlp.c_proj"), s.inner, s.width, s.ResidualProjection()),
        dropout_(Child("mlp.dropout"), s.residual_dropout) {}

  Tensor operator()(Tensor x, KvCache& cache) const {
    const ModuleScope scope = Enter();
    x = x + attention_(attention_norm_(x), cache);
    return x + dropout_(down_(activation_(up_(mlp_norm_(x)))));
  }

 private:
  nn::LayerNorm attention_norm_;
  SelfAttention attention_;
  nn::LayerNorm mlp_norm_;
  nn::Linear up_;
  Activation activation_;
  nn::Linear down_;
  nn::Dropout dropout_;
};

class Gpt2 final : public CausalModel {
 public:
  Gpt2(const nn::Place& place, const Settings& s)
      : CausalModel(place),
        tokens_(Child("transformer.wte"), s.vocabulary, s.width, nn::Normal(s.deviation)),
        positions_(Child("transformer.wpe"), s.positions, s.width, nn::Normal(s.deviation)),
        dropout_(Child("transformer.drop"), s.c.Rate("embd_pdrop", 0.1)),
        norm_(Child("transformer.ln_f"), s.width, s.epsilon) {
    for (int64_t i = 0; i < s.layers; ++i)
      blocks_.emplace_back(Child(absl::StrCat("transformer.h.", i)), s, i);
    AddOutputLayer(s.c, tokens_.weight(), s.deviation);
  }

 private:
  Tensor Hidden(const Tensor& ids, KvCache& cache) const override {
    const Tensor places = positions_(PositionsAfter(cache.length(), ids.dim(1)));
    Tensor x = dropout_(tokens_(ids) + places);
    for (const Block& block : blocks_) x = AsBlock([&] { return block(x, cache); });
    return norm_(x);
  }

  nn::Embedding tokens_;
  nn::Embedding positions_;
  nn::Dropout dropout_;
  std::vector<Block> blocks_;
  nn::LayerNorm norm_;
};

// Transformers takes the common names of these sizes too, and lets them win.
void Normalize(Json& config) {
  for (const auto& [common, own] : {std::pair{"hidden_size", "n_embd"},
                                    {"max_position_embeddings", "n_positions"},
                                    {"num_attention_heads", "n_head"},
                                    {"num_hidden_layers", "n_layer"}}) {
    if (config.Has(common)) config.Set(own, config[common]);
    config.Erase(common);
  }
}

}  // namespace

Family Gpt2Family() {
  return {.type = "gpt2",
          .architectures = {{Head::kCausalLm, "GPT2LMHeadModel"}},
          .base_prefix = "transformer.",
          .token_table = "transformer.wte.weight",
          .output_layer = "lm_head.weight",
          .normalize = Normalize,
          .limits =
              [](const Config& config) {
                const Settings s(config);
                return Limits{s.vocabulary, s.positions};
              },
          .make = [](const nn::Place& place, const Config& config, Head) -> std::unique_ptr<Model> {
            return std::make_unique<Gpt2>(place, Settings(config));
          },
          .sharding = [](const Config& config) { return Gpt2Sharding(Settings(config).heads); }};
}

}  // namespace lockstep::models
