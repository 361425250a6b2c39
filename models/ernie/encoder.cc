#include "models/ernie/encoder.h"

#include "models/sequence.h"

namespace lockstep::models::ernie {

Settings::Settings(const Config& config) : c(config) {
  Config::HeadWidth(width, heads);
  c.Only("position_embedding_type", "absolute");
  c.Only("is_decoder", false);
  c.Only("add_cross_attention", false);
  c.Only("pruned_heads", Json::Object());
  c.Only("task_id", 0);
  c.Only("pool_act", "tanh");
}

Residual::Residual(const nn::Place& place, const Settings& s, int64_t in)
    : Module(place),
      dense_(Child("dense"), in, s.width, s.Projection()),
      dropout_(Child("dropout"), s.dropout),
      norm_(Child("LayerNorm"), s.width, s.epsilon) {}

Tensor Residual::operator()(const Tensor& x, const Tensor& stream) const {
  return norm_(dropout_(dense_(x)) + stream);
}

Layer::Layer(const nn::Place& place, const Settings& s)
    : Module(place),
      head_width_(s.width / s.heads),
      attention_dropout_(s.c.Rate("attention_probs_dropout_prob", 0.1)),
      activation_(s.activation),
      query_(Child("attention.self.query"), s.width, s.width, s.Projection()),
      key_(Child("attention.self.key"), s.width, s.width, s.Projection()),
      value_(Child("attention.self.value"), s.width, s.width, s.Projection()),
      after_attention_(Child("attention.output"), s, s.width),
      up_(Child("intermediate.dense"), s.width, s.inner, s.Projection()),
      after_mlp_(Child("output"), s, s.inner) {}

Tensor Layer::operator()(const Tensor& x, const Tensor& mask) const {
  const ModuleScope scope = Enter();
  const Tensor query = SplitHeads(query_(x), head_width_);
  const Tensor key = SplitHeads(key_(x), head_width_);
  const Tensor value = SplitHeads(value_(x), head_width_);
  const Tensor mixed = Attention(
      query, key, value, {.key_mask = mask, .dropout = training() ? attention_dropout_ : 0});
  const Tensor stream = after_attention_(JoinHeads(mixed), x);
  return after_mlp_(activation_(up_(stream)), stream);
}

Encoder::Encoder(const nn::Place& place, const Settings& s)
    : Module(place),
      padding_(s.c.json().Int("pad_token_id", s.c.json().Has("pad_token_id") ? -1 : 0)),
      tokens_(Child("embeddings.word_embeddings"), s.vocabulary, s.width, nn::Normal(s.deviation)),
      positions_(Child("embeddings.position_embeddings"), s.positions, s.width,
                 nn::Normal(s.deviation)),
      token_types_(Child("embeddings.token_type_embeddings"), s.token_types, s.width,
                   nn::Normal(s.deviation)),
      norm_(Child("embeddings.LayerNorm"), s.width, s.epsilon),
      dropout_(Child("embeddings.dropout"), s.dropout) {
  if (s.type == "ernie" && s.c.Flag("use_task_id", false)) {
    task_types_.emplace(Child("embeddings.task_type_embeddings"),
                        s.c.Size("task_type_vocab_size", 3), s.width, nn::Normal(s.deviation));
  }
  for (int64_t i = 0; i < s.layers; ++i)
    layers_.emplace_back(Child(absl::StrCat("encoder.layer.", i)), s);
}

Tensor Encoder::operator()(const TensorMap& inputs) const {
  const ModuleScope scope = Enter();
  const Tensor& ids = inputs.at("input_ids");
  const Tensor first = Zeros({}, DType::kI64);
  Tensor x = EmbedTokens(tokens_, ids, padding_);
  x = x + token_types_(inputs.contains("token_type_ids") ? inputs.at("token_type_ids") : first);
  x = x + positions_(Arange(ids.dim(1)));
  if (task_types_) x = x + (*task_types_)(first);
  x = dropout_(norm_(x));
  for (const Layer& layer : layers_)
    x = AsBlock([&] { return layer(x, inputs.at("attention_mask")); });
  return x;
}

}  // namespace lockstep::models::ernie
