// Builds a Pipeline from a model's tokenizer files.
#include "data/tokenizer/pipeline.h"

#include "data/tokenizer/overrides.h"
#include "data/tokenizer/plain_files.h"
#include "data/tokenizer/sentencepiece.h"

namespace lockstep {
namespace {

using Pipeline = Tokenizer::Pipeline;
using Slot = Pipeline::Slot;

Json ParseNamed(const Tokenizer::Files& files, const std::string& name) {
  if (!files.contains(name)) return Json::Object();
  return WithContext(name, [&] { return Json(Json::Parse(files.at(name)).AsObject()); });
}

int32_t IdOf(const Json& json) {
  Require(json.AsInt() >= 0 && json.AsInt() < tokenizer::Vocabulary::kMaxSize, "the id ",
          json.AsInt(), " is out of range");
  return static_cast<int32_t>(json.AsInt());
}

std::vector<Slot> ReadTemplate(const Json& items, const Json& special_tokens, bool is_pair) {
  std::vector<Slot> slots;
  for (const Json& item : items.AsArray()) {
    if (const Json& sequence = item["Sequence"]; !sequence.is_null()) {
      const bool second = sequence["id"].AsString() == "B";
      Require(is_pair || !second, "the template for one sequence has two");
      slots.push_back({second ? Slot::kSecond : Slot::kFirst, IdOf(sequence["type_id"])});
      continue;
    }
    const Json& token = item["SpecialToken"];
    for (const Json& id : special_tokens[token["id"].AsString()]["ids"].AsArray()) {
      slots.push_back({IdOf(id), IdOf(token["type_id"])});
    }
  }
  return slots;
}

void ReadPostProcessor(const Json& json, Pipeline& pipeline) {
  const std::string type = json.String("type", "ByteLevel");  // That one only adjusts offsets.
  if (type == "Sequence") {
    for (const Json& part : json["processors"].AsArray()) ReadPostProcessor(part, pipeline);
  } else if (type == "TemplateProcessing") {
    pipeline.single = ReadTemplate(json["single"], json["special_tokens"], false);
    pipeline.pair = ReadTemplate(json["pair"], json["special_tokens"], true);
  } else if (type == "BertProcessing") {
    const auto id = [&](const char* key) {
      Require(json[key].AsArray().size() == 2, "\"", key, "\" must be a token and its id");
      return IdOf(json[key].AsArray()[1]);
    };
    pipeline.pair = pipeline.single = {{id("cls"), 0}, {Slot::kFirst, 0}, {id("sep"), 0}};
    pipeline.pair.insert(pipeline.pair.end(), {{Slot::kSecond, 1}, {id("sep"), 1}});
  } else {
    Require(type == "ByteLevel", "the post-processor '", type, "' is not supported");
  }
}

tokenizer::WordEncoder ReadModel(const Json& model, Pipeline& pipeline) {
  tokenizer::Vocabulary& vocabulary = pipeline.vocabulary;
  // Older files leave the type out.
  const std::string type = model.String(
      "type", model.Has("merges") ? "BPE" : (model.Has("unk_id") ? "Unigram" : "WordPiece"));
  if (type == "BPE") return tokenizer::MakeBpe(model, vocabulary);
  if (type == "WordPiece") {
    pipeline.subword_prefix = model.String("continuing_subword_prefix", "##");
    return tokenizer::MakeWordPiece(model, vocabulary);
  }
  if (type == "Unigram") return tokenizer::MakeUnigram(model, vocabulary);
  Fail("the model '", type, "' is not supported");
}

void AddToken(const Json& json, int32_t id, bool special, Pipeline& pipeline) {
  const Json options = json.Is<std::string>() ? Json() : json;
  special = options.Bool("special", special);
  tokenizer::AddedToken token{ContentOf(json), id, options.Bool("single_word", false),
                              options.Bool("lstrip", false), options.Bool("rstrip", false)};
  pipeline.added.Add(token.content, id);
  if (special) pipeline.special.insert(id);
  if (!options.Bool("normalized", !special)) return pipeline.raw_tokens.Add(token);
  token.content = pipeline.normalize(token.content, tokenizer::After::kNothing);
  pipeline.normalized_tokens.Add(token);
}

void ReadTokenizerJson(Json json, Pipeline& pipeline) {
  tokenizer::ApplyOverrides(pipeline.config, json);
  const auto read = [&](const char* key, const auto& make) {
    return WithContext(absl::StrCat("\"", key, "\""), [&] { return make(json[key]); });
  };
  pipeline.normalize = read("normalizer", tokenizer::MakeNormalizer);
  const tokenizer::PreTokenizer split = read("pre_tokenizer", tokenizer::MakePreTokenizer);
  const tokenizer::WordEncoder encode =
      read("model", [&](const Json& part) { return ReadModel(part, pipeline); });
  pipeline.encode = [split, encode](std::string_view text, tokenizer::After after,
                                    tokenizer::Ids& ids) {
    for (const std::string& word : split({std::string(text)}, after)) encode(word, ids);
  };
  pipeline.decode = read("decoder", tokenizer::MakeDecoder);
  read("post_processor", [&](const Json& part) { ReadPostProcessor(part, pipeline); });
  read("added_tokens", [&](const Json& tokens) {
    if (tokens.is_null()) return;
    for (const Json& token : tokens.AsArray()) AddToken(token, IdOf(token["id"]), false, pipeline);
  });
}

// Tokens that only the other files name.
void ReadConfiguredTokens(Pipeline& pipeline) {
  const auto add = [&](const Json& token, int32_t id, bool special) {
    if (!pipeline.added.Find(ContentOf(token))) AddToken(token, id, special, pipeline);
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
      const auto next =
          static_cast<int32_t>(std::max(pipeline.vocabulary.size(), pipeline.added.size()));
      const int32_t id = pipeline.Find(ContentOf(token)).value_or(next);
      add(token, id, true);
      pipeline.special.insert(id);
    }
  }
}

}  // namespace

Pipeline::Pipeline(Files from)
    : files(std::move(from)), config(ParseNamed(files, "tokenizer_config.json")) {
  const Json special_tokens = ParseNamed(files, "special_tokens_map.json");
  for (const auto& [key, value] : special_tokens.AsObject()) {
    if (config[key].is_null()) config.Set(key, value);
  }
  if (files.contains("tokenizer.json")) {
    Json json = ParseNamed(files, "tokenizer.json");
    WithContext("tokenizer.json", [&] { ReadTokenizerJson(std::move(json), *this); });
  } else if (const char* name = files.contains("spiece.model") ? "spiece.model" : "tokenizer.model";
             files.contains(name)) {
    WithContext(name, [&] { tokenizer::ReadSentencePiece(name, *this); });
  } else {
    ReadTokenizerJson(tokenizer::DescribePlainFiles(files, config), *this);
  }
  WithContext("tokenizer_config.json", [&] { ReadConfiguredTokens(*this); });
}

std::optional<int32_t> Pipeline::Find(std::string_view token) const {
  const std::optional<int32_t> id = added.Find(token);
  return id ? id : vocabulary.Find(token);
}

}  // namespace lockstep
