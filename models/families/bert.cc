// BERT: an encoder with learned positions, and each norm after its residual sum. ERNIE is BERT with
// an optional table of task types.
#include "models/families/bert.h"

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"

namespace lockstep::models {
namespace {

StackSpec BertEncoder(const Config& config, const std::string& type, bool has_task_types) {
  using enum Layer;
  StackSpec encoder{.depth = config.Size("num_hidden_layers", 12, Config::kMaxLayers),
                    .module = {.name = type,
                               .layers = {{kPositions, "embeddings.position_embeddings"},
                                          {kTokenTypes, "embeddings.token_type_embeddings"},
                                          {kInputNorm, "embeddings.LayerNorm"},
                                          {kInputDropout, "embeddings.dropout"}}},
                    .blocks = "encoder.layer",
                    .attention = {.layers = {{kQuery, "attention.self.query"},
                                             {kKey, "attention.self.key"},
                                             {kValue, "attention.self.value"},
                                             {kOutput, "attention.output.dense"},
                                             {kDropout, "attention.output.dropout"},
                                             {kNorm, "attention.output.LayerNorm"}}},
                    .mlp = {.layers = {{kUp, "intermediate.dense"},
                                       {kOutput, "output.dense"},
                                       {kDropout, "output.dropout"},
                                       {kNorm, "output.LayerNorm"}}}};
  if (has_task_types)
    encoder.module.layers.emplace_back(kTaskTypes, "embeddings.task_type_embeddings");
  return encoder;
}

TransformerSpec ReadBert(const Config& config) {
  return ReadBertLike(config, config.json().String("model_type", ""));
}

void ScreenBert(Json& config) {
  Config(config).OnlyFullAttention();
  ScreenEncoder(config, ReadBert(Config(config)).vocabulary);
}

std::vector<std::string> BertAliases(const std::string& name) {
  // Where a file's two copies differ, Transformers adds the decoder's.
  if (name == "cls.predictions.bias") return {"cls.predictions.decoder.bias", name};
  if (name == "cls.predictions.decoder.bias") return {"cls.predictions.bias"};
  // Early ERNIE files were saved as BERT's.
  const std::string old = WithOldNormNames(name);
  return {old, absl::StrReplaceAll(name, {{"ernie.", "bert."}}),
          absl::StrReplaceAll(old, {{"ernie.", "bert."}})};
}

bool IsInBertHead(const std::string& name) {
  return name.starts_with("cls.") || name.starts_with("classifier.") ||
         absl::StrContains(name, ".pooler.");
}

Family BertLike(const std::string& type, const std::string& class_name) {
  Architectures architectures = EncoderArchitectures(class_name);
  architectures.emplace_back(Head::kPretraining, class_name + "ForPreTraining");
  return TransformerFamily(ReadBert, {.type = type,
                                      .architectures = std::move(architectures),
                                      .base_prefix = type + ".",
                                      .token_table = type + ".embeddings.word_embeddings.weight",
                                      .output_layer = "cls.predictions.decoder.weight",
                                      .screen = ScreenBert,
                                      .aliases = BertAliases,
                                      .is_head = IsInBertHead});
}

}  // namespace

TransformerSpec ReadBertLike(const Config& config, const std::string& name) {
  using enum Layer;
  const Json& json = config.json();
  const std::string pooler = name + ".pooler.dense";
  const int64_t width = config.Size("hidden_size", 768);
  const int64_t heads = config.Size("num_attention_heads", 12);
  const double dropout = config.Rate("hidden_dropout_prob", 0.1);
  const double head_dropout = config.Rate("classifier_dropout", dropout);
  const bool has_task_types = name == "ernie" && config.Flag("use_task_id", false);
  config.Only("position_embedding_type", "absolute");
  config.Only("is_decoder", false);
  config.Only("add_cross_attention", false);
  config.Only("pruned_heads", Json::Object());
  config.Only("task_id", 0);
  config.Only("pool_act", "tanh");
  return {.vocabulary = config.Size("vocab_size", 30522),
          .width = width,
          .mlp_width = config.Size("intermediate_size", 3072),
          .heads = heads,
          .key_heads = heads,
          .head_width = Config::HeadWidth(width, heads),
          .positions = config.Size("max_position_embeddings", 512),
          .token_types = config.Size("type_vocab_size", 2),
          .task_types = has_task_types ? config.Size("task_type_vocab_size", 3) : 0,
          .padding_token = json.Int("pad_token_id", json.Has("pad_token_id") ? -1 : 0),
          .norm = NormKind::kLayerNorm,
          .norm_epsilon = config.NonNegative("layer_norm_eps", 1e-12),
          .norm_first = false,
          .activation = ActivationNamed(json.String("hidden_act", "gelu")),
          .input_dropout = dropout,
          .attention_dropout = config.Rate("attention_probs_dropout_prob", 0.1),
          .dropout = dropout,
          .deviation = SameDeviation(config.NonNegative("initializer_range", 0.02)),
          .token_table = name + ".embeddings.word_embeddings",
          .encoder = BertEncoder(config, name, has_task_types),
          .lm_head = {.name = "cls.predictions",
                      .layers = {{kTransform, "transform.dense"},
                                 {kNorm, "transform.LayerNorm"},
                                 {kVocabulary, "decoder"}}},
          .classifier = {.module = {.layers = {{kPooler, pooler},
                                               {kDropout, "dropout"},
                                               {kClassifier, "classifier"}}},
                         .dropout = head_dropout},
          .token_classifier = PlainClassifier(head_dropout),
          .sentence_order = {
              .module = {.layers = {{kPooler, pooler}, {kClassifier, "cls.seq_relationship"}}}}};
}

void ScreenEncoder(Json& config, int64_t vocabulary) {
  const Config keys(config);
  keys.OnlyPlainOrWindowed(false, false);
  CountPaddingFromStart(config, vocabulary);
  // Transformers drops the names of the labels if their count is another.
  if (config.Int("num_labels", keys.Labels()) == keys.Labels()) return;
  config.Erase("id2label");
  config.Erase("label2id");
}

std::string WithOldNormNames(const std::string& name) {
  return absl::StrReplaceAll(
      name, {{"LayerNorm.weight", "LayerNorm.gamma"}, {"LayerNorm.bias", "LayerNorm.beta"}});
}

Family BertFamily() { return BertLike("bert", "Bert"); }
Family ErnieFamily() { return BertLike("ernie", "Ernie"); }

}  // namespace lockstep::models
