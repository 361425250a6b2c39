// How the first release read a tokenizer's files. Its checkpoints and programs depend on every id,
// so nothing here may change, right or wrong.
#include <ranges>

#include "data/tokenizer/folder/configured_tokens.h"
#include "data/tokenizer/folder/plain_files.h"
#include "data/tokenizer/folder/readings.h"
#include "data/tokenizer/folder/sentencepiece.h"

namespace lockstep::tokenizer {
namespace {

using Pipeline = Tokenizer::Pipeline;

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

void ReadTokenizerJson(Json json, Pipeline& pipeline) {
  ApplyOverrides(pipeline.config, json);
  pipeline.ReadStages(json);
  if (json["added_tokens"].is_null()) return;
  WithContext("\"added_tokens\"", [&] {
    for (const Json& token : json["added_tokens"].AsArray())
      pipeline.AddToken(token, IdOf(token["id"]), false);
  });
}

void SetDefaults(Json& config, const Json::Object& defaults) {
  for (const auto& [key, value] : defaults) {
    if (config[key].is_null()) config.Set(key, value);
  }
}

void ReadPlainFiles(Pipeline& pipeline) {
  Json& config = pipeline.config;
  const Class type = pipeline.files.contains("vocab.txt") ? Class::kBert : Class::kGpt2;
  SetDefaults(config, type == Class::kBert ? DefaultTokens(type)
                                           : Json::Object{{"eos_token", "<|endoftext|>"}});
  const Json description = DescribeVocabulary(VocabularyFile(type), pipeline.files);
  if (type == Class::kGpt2) return ReadTokenizerJson(description, pipeline);
  ReadTokenizerJson(Rebuild(type, config, description), pipeline);
  SetTemplate(type, pipeline);
}

void ReadSentencePiece(const std::string& file, Pipeline& pipeline) {
  const auto [first, last] = UseSentencePiece(file, pipeline);
  Json& config = pipeline.config;
  const std::string type =
      config.String("tokenizer_class", file == "spiece.model" ? "T5" : "Llama");
  const bool t5 = type.starts_with("T5");
  Require(t5 || type.starts_with("Llama"), "a ", type, " needs a tokenizer.json");
  if (t5) {
    Json::Array sentinels;
    const Words tokens = Sentinels(config);
    for (const std::string& token : std::views::reverse(tokens)) {
      if (!pipeline.vocabulary.Find(token))
        pipeline.vocabulary.Add(token, pipeline.vocabulary.size());
      sentinels.emplace_back(token);
    }
    config.Set("sentinel_special_tokens", std::move(sentinels));
  }
  pipeline.Wrap(config.Bool("add_bos_token", !t5) ? first : std::nullopt,
                config.Bool("add_eos_token", t5) ? last : std::nullopt, t5 ? 0 : 1);
  pipeline.decode = MakeDecoder(Json::Parse(
      R"({"type": "Sequence", "decoders": [{"type": "Metaspace", "replacement": "▁"}, {"type": "ByteFallback"}]})"));
}

// Tokens that only the other files name.
void ReadConfiguredTokens(Pipeline& pipeline) {
  const auto add = [&](const Json& token, int32_t id, bool special) {
    if (!pipeline.added.Find(ContentOf(token))) pipeline.AddToken(token, id, special);
  };
  if (const Json& tokens = pipeline.config["added_tokens_decoder"]; !tokens.is_null()) {
    for (const auto& [id, token] : tokens.AsObject()) add(token, IdOf(Json::Parse(id)), false);
  }
  const Json listed = ParseNamed(pipeline.files, "added_tokens.json");
  for (const auto& [token, id] : listed.AsObject()) add(token, IdOf(id), false);
  for (const auto& [key, value] : pipeline.config.AsObject()) {
    const bool is_list = key.ends_with("_special_tokens") && value.Is<Json::Array>();
    if (!is_list &&
        !(key.ends_with("_token") && (value.Is<std::string>() || value.Is<Json::Object>())))
      continue;
    for (const Json& token : is_list ? value.AsArray() : Json::Array{value}) {
      const int32_t id = pipeline.Find(ContentOf(token)).value_or(pipeline.NextId());
      add(token, id, true);
      pipeline.special.insert(id);
    }
  }
}

}  // namespace

void ReadAsFirstRelease(Pipeline& pipeline) {
  const Tokenizer::Files& files = pipeline.files;
  SetDefaults(pipeline.config, ParseNamed(files, "special_tokens_map.json").AsObject());
  if (files.contains("tokenizer.json")) {
    Json json = ParseNamed(files, "tokenizer.json");
    WithContext("tokenizer.json", [&] { ReadTokenizerJson(std::move(json), pipeline); });
  } else if (const char* name = files.contains("spiece.model") ? "spiece.model" : "tokenizer.model";
             files.contains(name)) {
    WithContext(name, [&] { ReadSentencePiece(name, pipeline); });
  } else {
    ReadPlainFiles(pipeline);
  }
  WithContext("tokenizer_config.json", [&] { ReadConfiguredTokens(pipeline); });
}

}  // namespace lockstep::tokenizer
