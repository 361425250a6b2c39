// The encoder that ERNIE's heads share.
#pragma once

#include <optional>
#include <vector>

#include "models/config.h"
#include "nn/layers.h"

namespace lockstep::models::ernie {

struct Settings {
  explicit Settings(const Config& config);

  nn::LinearOptions Projection() const { return {.initializer = nn::Normal(deviation)}; }

  const Config& c;
  std::string type = c.json().String("model_type", "");
  int64_t vocabulary = c.Size("vocab_size", 30522);
  int64_t positions = c.Size("max_position_embeddings", 512);
  int64_t token_types = c.Size("type_vocab_size", 2);
  int64_t width = c.Size("hidden_size", 768);
  int64_t inner = c.Size("intermediate_size", 3072);
  int64_t layers = c.Size("num_hidden_layers", 12, Config::kMaxLayers);
  int64_t heads = c.Size("num_attention_heads", 12);
  double epsilon = c.NonNegative("layer_norm_eps", 1e-12);
  double deviation = c.NonNegative("initializer_range", 0.02);
  double dropout = c.Rate("hidden_dropout_prob", 0.1);
  Activation activation = ActivationNamed(c.json().String("hidden_act", "gelu"));
};

// A projection and dropout, added to the residual stream and normalised.
class Residual : public nn::Module {
 public:
  Residual(const nn::Place& place, const Settings& s, int64_t in);

  Tensor operator()(const Tensor& x, const Tensor& stream) const;

 private:
  nn::Linear dense_;
  nn::Dropout dropout_;
  nn::LayerNorm norm_;
};

class Layer : public nn::Module {
 public:
  Layer(const nn::Place& place, const Settings& s);

  Tensor operator()(const Tensor& x, const Tensor& mask) const;

 private:
  int64_t head_width_;
  double attention_dropout_;
  Activation activation_;
  nn::Linear query_;
  nn::Linear key_;
  nn::Linear value_;
  Residual after_attention_;
  nn::Linear up_;
  Residual after_mlp_;
};

class Encoder : public nn::Module {
 public:
  Encoder(const nn::Place& place, const Settings& s);

  // [batch, length, width]
  Tensor operator()(const TensorMap& inputs) const;

  const Tensor& token_table() const { return tokens_.weight(); }

 private:
  int64_t padding_;
  nn::Embedding tokens_;
  nn::Embedding positions_;
  nn::Embedding token_types_;
  std::optional<nn::Embedding> task_types_;
  nn::LayerNorm norm_;
  nn::Dropout dropout_;
  std::vector<Layer> layers_;
};

}  // namespace lockstep::models::ernie
