#include "data/tokenizer/pipeline.h"

namespace lockstep {
namespace {

using Pipeline = Tokenizer::Pipeline;
using Slot = Pipeline::Slot;

using tokenizer::IdOf;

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
  } else if (type == "BertProcessing" || type == "RobertaProcessing") {
    const auto id = [&](const char* key) {
      Require(json[key].AsArray().size() == 2, "\"", key, "\" must be a token and its id");
      return IdOf(json[key].AsArray()[1]);
    };
    type == "BertProcessing" ? pipeline.Separate(id("cls"), id("sep"))
                             : pipeline.SeparateTwice(id("cls"), id("sep"));
  } else {
    Require(type == "ByteLevel", "the post-processor '", type, "' is not supported");
  }
}

tokenizer::WordEncoder ReadModel(const Json& model, Pipeline& pipeline) {
  tokenizer::Vocabulary& vocabulary = pipeline.vocabulary;
  const std::string type = tokenizer::ModelType(model);
  if (type == "BPE") return tokenizer::MakeBpe(model, vocabulary);
  if (type == "WordPiece") {
    pipeline.subword_prefix = model.String("continuing_subword_prefix", "##");
    return tokenizer::MakeWordPiece(model, vocabulary);
  }
  if (type == "Unigram") return tokenizer::MakeUnigram(model, vocabulary);
  Fail("the model '", type, "' is not supported");
}

}  // namespace

Json tokenizer::ParseNamed(const Tokenizer::Files& files, const std::string& name) {
  if (!files.contains(name)) return Json::Object();
  return WithContext(name, [&] { return Json(Json::Parse(files.at(name)).AsObject()); });
}

int32_t tokenizer::IdOf(const Json& json) {
  Require(json.AsInt() >= 0 && json.AsInt() < Vocabulary::kMaxSize, "the id ", json.AsInt(),
          " is out of range");
  return static_cast<int32_t>(json.AsInt());
}

std::string tokenizer::ModelType(const Json& model) {
  // Older files leave the type out.
  return model.String(
      "type", model.Has("merges") ? "BPE" : (model.Has("unk_id") ? "Unigram" : "WordPiece"));
}

Pipeline::Pipeline(Files from)
    : files(std::move(from)), config(tokenizer::ParseNamed(files, "tokenizer_config.json")) {}

void Pipeline::ReadStages(const Json& description) {
  const auto read = [&](const char* key, const auto& make) {
    return WithContext(absl::StrCat("\"", key, "\""), [&] { return make(description[key]); });
  };
  normalize = read("normalizer", tokenizer::MakeNormalizer);
  const tokenizer::PreTokenizer split = read("pre_tokenizer", tokenizer::MakePreTokenizer);
  const tokenizer::WordEncoder encode_word =
      read("model", [&](const Json& part) { return ReadModel(part, *this); });
  encode = [split, encode_word](std::string_view text, tokenizer::After after, Ids& ids) {
    for (const std::string& word : split({std::string(text)}, after)) encode_word(word, ids);
  };
  decode = read("decoder", tokenizer::MakeDecoder);
  read("post_processor", [&](const Json& part) { ReadPostProcessor(part, *this); });
}

void Pipeline::AddToken(const Json& json, int32_t id, bool is_special, bool matches_special) {
  const Json options = json.Is<std::string>() ? Json() : json;
  is_special = options.Bool("special", is_special);
  tokenizer::AddedToken token{ContentOf(json), id, options.Bool("single_word", false),
                              options.Bool("lstrip", false), options.Bool("rstrip", false)};
  added.Add(token.content, id);
  if (is_special) special.insert(id);
  if (is_special && !matches_special) return;
  if (!options.Bool("normalized", !is_special)) return raw_tokens.Add(token);
  token.content = normalize(token.content, tokenizer::After::kNothing);
  normalized_tokens.Add(token);
}

void Pipeline::Separate(int32_t start, int32_t separator) {
  pair = single = {{start, 0}, {Slot::kFirst, 0}, {separator, 0}};
  pair.insert(pair.end(), {{Slot::kSecond, 1}, {separator, 1}});
}

void Pipeline::SeparateTwice(int32_t start, int32_t separator) {
  pair = single = {{start, 0}, {Slot::kFirst, 0}, {separator, 0}};
  pair.insert(pair.end(), {{separator, 0}, {Slot::kSecond, 0}, {separator, 0}});
}

void Pipeline::Wrap(std::optional<int32_t> before, std::optional<int32_t> after,
                    int32_t second_type) {
  const auto append = [&](int32_t sequence, int32_t type_id) {
    if (before) pair.push_back({*before, type_id});
    pair.push_back({sequence, type_id});
    if (after) pair.push_back({*after, type_id});
  };
  pair.clear();
  append(Slot::kFirst, 0);
  single = pair;
  append(Slot::kSecond, second_type);
}

void Pipeline::EncodePart(std::string_view part, tokenizer::After after, Ids& ids) const {
  normalized_tokens.Split(
      normalize(part, after), after, ids,
      [&](std::string_view words, tokenizer::After before) { encode(words, before, ids); });
}

std::optional<int32_t> Pipeline::Find(std::string_view token) const {
  const std::optional<int32_t> id = added.Find(token);
  return id ? id : vocabulary.Find(token);
}

}  // namespace lockstep
