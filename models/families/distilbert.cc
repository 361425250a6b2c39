// DistilBERT: BERT with no token types and no dropout after attention, under other names.
#include "models/families/bert.h"

namespace lockstep::models {
namespace {

StackSpec DistilBertEncoder(const Config& config) {
  using enum Layer;
  return {.depth = config.Size("n_layers", 6, Config::kMaxLayers),
          .module = {.name = "distilbert",
                     .layers = {{kPositions, "embeddings.position_embeddings"},
                                {kInputNorm, "embeddings.LayerNorm"},
                                {kInputDropout, "embeddings.dropout"}}},
          .blocks = "transformer.layer",
          .attention = {.layers = {{kQuery, "attention.q_lin"},
                                   {kKey, "attention.k_lin"},
                                   {kValue, "attention.v_lin"},
                                   {kOutput, "attention.out_lin"},
                                   {kNorm, "sa_layer_norm"}}},
          .mlp = {.layers = {{kUp, "ffn.lin1"},
                             {kOutput, "ffn.lin2"},
                             {kDropout, "ffn.dropout"},
                             {kNorm, "output_layer_norm"}}}};
}

TransformerSpec ReadDistilBert(const Config& config) {
  using enum Layer;
  const Json& json = config.json();
  const int64_t width = config.Size("dim", 768);
  const int64_t heads = config.Size("n_heads", 12);
  const double dropout = config.Rate("dropout", 0.1);
  config.Only("sinusoidal_pos_embds", false);
  config.Only("is_decoder", false);
  config.Only("pruned_heads", Json::Object());
  return {.vocabulary = config.Size("vocab_size", 30522),
          .width = width,
          .mlp_width = config.Size("hidden_dim", 3072),
          .heads = heads,
          .key_heads = heads,
          .head_width = Config::HeadWidth(width, heads),
          .positions = config.Size("max_position_embeddings", 512),
          .padding_token = json.Int("pad_token_id", json.Has("pad_token_id") ? -1 : 0),
          .norm = NormKind::kLayerNorm,
          .norm_epsilon = 1e-12,
          .norm_first = false,
          .activation = ActivationNamed(json.String("activation", "gelu")),
          .input_dropout = dropout,
          .attention_dropout = config.Rate("attention_dropout", 0.1),
          .dropout = dropout,
          .deviation = SameDeviation(config.NonNegative("initializer_range", 0.02)),
          .token_table = "distilbert.embeddings.word_embeddings",
          .encoder = DistilBertEncoder(config),
          .lm_head = {.layers = {{kTransform, "vocab_transform"},
                                 {kNorm, "vocab_layer_norm"},
                                 {kVocabulary, "vocab_projector"}}},
          .tied_bias = "vocab_projector.bias",
          .classifier = {.module = {.layers = {{kPooler, "pre_classifier"},
                                               {kDropout, "dropout"},
                                               {kClassifier, "classifier"}}},
                         .dropout = config.Rate("seq_classif_dropout", 0.2),
                         .activation = Relu},
          .token_classifier = PlainClassifier(dropout)};
}

void ScreenDistilBert(Json& config) {
  // Transformers takes the common names of these sizes too, and lets them win.
  RenameKeys(config, {{"hidden_size", "dim"},
                      {"num_attention_heads", "n_heads"},
                      {"num_hidden_layers", "n_layers"}});
  Config(config).OnlyFullAttention();
  ScreenEncoder(config, ReadDistilBert(Config(config)).vocabulary);
}

bool IsInDistilBertHead(const std::string& name) {
  return name.starts_with("vocab_") || name.starts_with("pre_classifier.") ||
         name.starts_with("classifier.");
}

}  // namespace

Family DistilBertFamily() {
  return TransformerFamily(ReadDistilBert,
                           {.type = "distilbert",
                            .architectures = EncoderArchitectures("DistilBert"),
                            .base_prefix = "distilbert.",
                            .token_table = "distilbert.embeddings.word_embeddings.weight",
                            .output_layer = "vocab_projector.weight",
                            .screen = ScreenDistilBert,
                            .is_head = IsInDistilBertHead});
}

}  // namespace lockstep::models
