#include "data/tokenizer/overrides.h"

namespace lockstep::tokenizer {
namespace {

void RebuildStages(const Json& config, Json& description) {
  const std::string type = config.String("tokenizer_class", "");
  if (type.starts_with("T5Tokenizer")) {
    const Json::Array stages = {Json::Object{{"type", "WhitespaceSplit"}},
                                Json::Object{{"type", "Metaspace"}, {"replacement", "▁"}}};
    description.Set("pre_tokenizer", Json::Object{{"type", "Sequence"}, {"pretokenizers", stages}});
  } else if (type.starts_with("GPT2Tokenizer")) {
    description.Set("pre_tokenizer",
                    Json::Object{{"type", "ByteLevel"}, {"add_prefix_space", false}});
  } else if (type.starts_with("LlamaTokenizer") &&
             description["model"].Bool("byte_fallback", false)) {
    const char* scheme = config.Bool("legacy", false) ? "always" : "first";
    description.Set("normalizer", {});
    description.Set(
        "pre_tokenizer",
        Json::Object{{"type", "Metaspace"},
                     {"replacement", "▁"},
                     {"split", false},
                     {"prepend_scheme", config.Bool("add_prefix_space", true) ? scheme : "never"}});
  }
}

}  // namespace

void ApplyOverrides(const Json& config, Json& description) {
  RebuildStages(config, description);
  const auto take = [&](const char* key, const char* type, const char* from, const char* to) {
    Json stage = description[key];
    if (stage.String("type", "") != type || config[from].is_null()) return;
    stage.Set(to, config[from]);
    description.Set(key, std::move(stage));
  };
  take("normalizer", "BertNormalizer", "do_lower_case", "lowercase");
  take("normalizer", "BertNormalizer", "strip_accents", "strip_accents");
  take("normalizer", "BertNormalizer", "tokenize_chinese_chars", "handle_chinese_chars");
  take("pre_tokenizer", "ByteLevel", "add_prefix_space", "add_prefix_space");
}

}  // namespace lockstep::tokenizer
