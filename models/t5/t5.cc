#include "models/t5/t5.h"

#include <cmath>
#include <optional>

#include "absl/strings/strip.h"
#include "models/sequence.h"
#include "models/t5/position_bias.h"
#include "models/t5/sharding.h"

namespace lockstep::models {
namespace {

struct Settings {
  explicit Settings(const Config& config) : c(config) {
    c.Only("pruned_heads", Json::Object());
    c.Only("is_encoder_decoder", true);
  }

  // T5 does not scale attention scores or normalise by fan-in, so the initial weights do.
  nn::LinearOptions Projection(int64_t fan_in) const {
    return {.bias = false, .initializer = nn::Normal(factor / std::sqrt(fan_in))};
  }

  Activation MlpActivation() const {
    return ActivationNamed(c.json().String(
        "dense_act_fn",
        mlp == "gated-gelu" ? "gelu_new" : std::string(absl::StripPrefix(mlp, "gated-"))));
  }

  const Config& c;
  int64_t vocabulary = c.Size("vocab_size", 32128);
  int64_t width = c.Size("d_model", 512);
  int64_t head_width = c.Size("d_kv", 64);
  int64_t heads = c.Size("num_heads", 8);
  int64_t inner = c.Size("d_ff", 2048);
  int64_t encoder_layers = c.Size("num_layers", 6, Config::kMaxLayers);
  int64_t decoder_layers = c.Size("num_decoder_layers", encoder_layers, Config::kMaxLayers);
  double epsilon = c.NonNegative("layer_norm_epsilon", 1e-6);
  double dropout = c.Rate("dropout_rate", 0.1);
  double factor = c.NonNegative("initializer_factor", 1);
  std::string mlp = c.json().String("feed_forward_proj", "relu");
};

// A norm, attention and dropout, added to the residual stream.
class AttentionLayer : public nn::Module {
 public:
  AttentionLayer(const nn::Place& place, const Settings& s, const std::string& name)
      : Module(place),
        head_width_(s.head_width),
        rate_(s.dropout),
        query_(Child(name + ".q"), s.width, s.heads * s.head_width,
               s.Projection(s.width * s.head_width)),
        key_(Child(name + ".k"), s.width, s.heads * s.head_width, s.Projection(s.width)),
        value_(Child(name + ".v"), s.width, s.heads * s.head_width, s.Projection(s.width)),
        out_(Child(name + ".o"), s.heads * s.head_width, s.width,
             s.Projection(s.heads * s.head_width)),
        norm_(Child("layer_norm"), s.width, s.epsilon),
        dropout_(Child("dropout"), s.dropout) {}

  // Attends to `source`, or if that is undefined, to `x`.
  Tensor operator()(const Tensor& x, const Tensor& source, AttentionOptions options,
                    KvCache& cache) const {
    const ModuleScope scope = Enter();
    const Tensor normed = norm_(x);
    const auto project = [&](const nn::Linear& linear) {
      if (!source.defined())
        return cache.Extend(linear.path(), SplitHeads(linear(normed), head_width_));
      return cache.Keep(linear.path(), [&] { return SplitHeads(linear(source), head_width_); });
    };
    const Tensor query = SplitHeads(query_(normed), head_width_);
    const Tensor key = project(key_);
    const Tensor value = project(value_);
    options.scale = 1;
    options.dropout = training() ? rate_ : 0;
    return x + dropout_(out_(JoinHeads(Attention(query, key, value, options))));
  }

 private:
  int64_t head_width_;
  double rate_;
  nn::Linear query_;
  nn::Linear key_;
  nn::Linear value_;
  nn::Linear out_;
  nn::RmsNorm norm_;
  nn::Dropout dropout_;
};

class MlpLayer : public nn::Module {
 public:
  MlpLayer(const nn::Place& place, const Settings& s)
      : Module(place),
        activation_(s.MlpActivation()),
        up_(Child(s.mlp.starts_with("gated-") ? "DenseReluDense.wi_0" : "DenseReluDense.wi"),
            s.width, s.inner, s.Projection(s.width)),
        down_(Child("DenseReluDense.wo"), s.inner, s.width, s.Projection(s.inner)),
        norm_(Child("layer_norm"), s.width, s.epsilon),
        dropout_(Child("dropout"), s.dropout) {
    if (s.mlp.starts_with("gated-"))
      gated_.emplace(Child("DenseReluDense.wi_1"), s.width, s.inner, s.Projection(s.width));
  }

  Tensor operator()(const Tensor& x) const {
    const ModuleScope scope = Enter();
    const Tensor normed = norm_(x);
    Tensor hidden = activation_(up_(normed));
    if (gated_) hidden = hidden * (*gated_)(normed);
    return x + dropout_(down_(dropout_(hidden)));
  }

 private:
  Activation activation_;
  nn::Linear up_;
  std::optional<nn::Linear> gated_;
  nn::Linear down_;
  nn::RmsNorm norm_;
  nn::Dropout dropout_;
};

// What every block of a stack reads.
struct Context {
  Tensor bias;
  Tensor source;  // The encoder's output, in the decoder.
  Tensor source_mask;
};

class Block : public nn::Module {
 public:
  Block(const nn::Place& place, const Settings& s, bool decoder)
      : Module(place),
        self_(Child("layer.0"), s, "SelfAttention"),
        mlp_(Child(decoder ? "layer.2" : "layer.1"), s) {
    if (decoder) cross_.emplace(Child("layer.1"), s, "EncDecAttention");
  }

  Tensor operator()(const Tensor& x, const Context& context, KvCache& cache) const {
    if (!cross_)
      return mlp_(
          self_(x, {}, {.key_mask = context.source_mask, .relative_bias = context.bias}, cache));
    const Tensor attended = self_(x, {}, {.causal = true, .relative_bias = context.bias}, cache);
    return mlp_((*cross_)(attended, context.source, {.key_mask = context.source_mask}, cache));
  }

 private:
  AttentionLayer self_;
  std::optional<AttentionLayer> cross_;
  MlpLayer mlp_;
};

class Stack : public nn::Module {
 public:
  Stack(const nn::Place& place, const Settings& s, bool decoder)
      : Module(place),
        bias_(Child("block.0.layer.0.SelfAttention.relative_attention_bias"), s.c, s.heads, decoder,
              s.factor / std::sqrt(s.width)),
        norm_(Child("final_layer_norm"), s.width, s.epsilon),
        dropout_(Child("dropout"), s.dropout) {
    for (int64_t i = 0; i < (decoder ? s.decoder_layers : s.encoder_layers); ++i) {
      blocks_.emplace_back(Child(absl::StrCat("block.", i)), s, decoder);
    }
  }

  Tensor operator()(Tensor x, const Tensor& source, const Tensor& source_mask,
                    KvCache& cache) const {
    const ModuleScope scope = Enter();
    const Context context{bias_(x.dim(1), cache.length() + x.dim(1)), source, source_mask};
    x = dropout_(x);
    for (const Block& block : blocks_) x = AsBlock([&] { return block(x, context, cache); });
    return dropout_(norm_(x));
  }

 private:
  t5::PositionBias bias_;
  std::vector<Block> blocks_;
  nn::RmsNorm norm_;
  nn::Dropout dropout_;
};

class T5 final : public Model {
 public:
  T5(const nn::Place& place, const Settings& s)
      : Model(place),
        tokens_(Child("shared"), s.vocabulary, s.width, nn::Normal(s.factor)),
        encoder_(Child("encoder"), s, false),
        decoder_(Child("decoder"), s, true),
        scale_(s.c.Flag("scale_decoder_outputs", true) ? 1 / std::sqrt(s.width) : 1),
        output_(
            s.c.Flag("tie_word_embeddings", true)
                ? tokens_.weight()
                : AddParameter("lm_head.weight", {s.vocabulary, s.width}, nn::Normal(s.factor))) {}

  TensorMap Forward(const TensorMap& inputs) const override {
    KvCache none;
    return {{"logits", Logits(Decode(inputs, Encode(inputs), none))}};
  }

  Tensor NextLogits(const TensorMap& inputs, KvCache& cache) const override {
    // After the first step the cache has the source's keys and values, and any tensor stands in.
    const Tensor source = cache.length() == 0 ? Encode(inputs) : inputs.at("input_ids");
    return Logits(AtPosition(Decode(inputs, source, cache), -1));
  }

 private:
  Tensor Encode(const TensorMap& inputs) const {
    KvCache none;
    return encoder_(tokens_(inputs.at("input_ids")), {}, inputs.at("attention_mask"), none);
  }

  Tensor Decode(const TensorMap& inputs, const Tensor& source, KvCache& cache) const {
    return decoder_(tokens_(inputs.at("decoder_input_ids")), source, inputs.at("attention_mask"),
                    cache);
  }

  Tensor Logits(const Tensor& x) const { return Linear(x * scale_, output_); }

  nn::Embedding tokens_;
  Stack encoder_;
  Stack decoder_;
  double scale_;
  Tensor output_;
};

// In older files, the key for tying also says whether the decoder's output is scaled.
void Normalize(Json& config) {
  config.Set("scale_decoder_outputs",
             config.Bool("scale_decoder_outputs", config.Bool("tie_word_embeddings", true)));
  config.Set("decoder_start_token_id",
             config.Int("decoder_start_token_id", config.Int("pad_token_id", 0)));
  if (!config.Has("eos_token_id")) config.Set("eos_token_id", 1);
}

}  // namespace

Family T5Family() {
  return {.type = "t5",
          .architectures = {{Head::kSeq2Seq, "T5ForConditionalGeneration"}},
          .token_table = "shared.weight",
          .output_layer = "lm_head.weight",
          .normalize = Normalize,
          .limits = [](const Config& config) { return Limits{Settings(config).vocabulary}; },
          .make = [](const nn::Place& place, const Config& config, Head) -> std::unique_ptr<Model> {
            return std::make_unique<T5>(place, Settings(config));
          },
          .sharding = [](const Config& config) { return T5Sharding(Settings(config).heads); },
          .aliases = [](const std::string& name) -> std::vector<std::string> {
            if (name != "shared.weight") return {};
            return {"encoder.embed_tokens.weight", "decoder.embed_tokens.weight"};
          }};
}

}  // namespace lockstep::models
