// RoBERTa: BERT with positions that count on from the padding token, and heads of its own.
// XLM-RoBERTa differs only in its tokenizer.
#include "models/families/bert.h"

namespace lockstep::models {
namespace {

TransformerSpec ReadRoberta(const Config& config) {
  using enum Layer;
  TransformerSpec spec = ReadBertLike(config, "roberta");
  spec.positions_follow_padding = true;
  Require(spec.padding_token >= 0 && spec.MostTokens() >= 1,
          "positions count on from \"pad_token_id\", so it must be set, and be at least 2 below "
          "\"max_position_embeddings\"");
  spec.lm_head = {
      .name = "lm_head",
      .layers = {{kTransform, "dense"}, {kNorm, "layer_norm"}, {kVocabulary, "decoder"}}};
  spec.lm_activation = Gelu;
  spec.classifier.module = {.name = "classifier",
                            .layers = {{kInputDropout, "dropout"},
                                       {kPooler, "dense"},
                                       {kDropout, "dropout"},
                                       {kClassifier, "out_proj"}}};
  return spec;
}

void ScreenRobertaLike(Json& config, int64_t usual_vocabulary) {
  if (!config.Has("vocab_size")) config.Set("vocab_size", usual_vocabulary);
  if (!config.Has("pad_token_id")) config.Set("pad_token_id", 1);
  Config(config).OnlyFullAttention();
  ScreenEncoder(config, Config(config).Size("vocab_size", usual_vocabulary));
}

std::vector<std::string> RobertaAliases(const std::string& name) {
  // Where a file's two copies differ, Transformers adds the decoder's.
  if (name == "lm_head.bias") return {"lm_head.decoder.bias", name};
  if (name == "lm_head.decoder.bias") return {"lm_head.bias"};
  return {WithOldNormNames(name)};
}

bool IsInRobertaHead(const std::string& name) {
  return name.starts_with("lm_head.") || name.starts_with("classifier.");
}

Family RobertaLike(const std::string& type, const std::string& class_name,
                   void (*screen)(Json& config)) {
  return TransformerFamily(ReadRoberta, {.type = type,
                                         .architectures = EncoderArchitectures(class_name),
                                         .base_prefix = "roberta.",
                                         .token_table = "roberta.embeddings.word_embeddings.weight",
                                         .output_layer = "lm_head.decoder.weight",
                                         .screen = screen,
                                         .aliases = RobertaAliases,
                                         .is_head = IsInRobertaHead});
}

}  // namespace

Family RobertaFamily() {
  return RobertaLike("roberta", "Roberta", [](Json& config) { ScreenRobertaLike(config, 50265); });
}

Family XlmRobertaFamily() {
  return RobertaLike("xlm-roberta", "XLMRoberta",
                     [](Json& config) { ScreenRobertaLike(config, 30522); });
}

}  // namespace lockstep::models
