// Decoders, which turn tokens back into pieces of text. The pieces may not be whole characters.
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "data/tokenizer/pattern.h"
#include "data/tokenizer/stages.h"
#include "data/unicode.h"

namespace lockstep::tokenizer {
namespace {

Decoder EachToken(const std::function<std::string(std::string_view token, bool first)>& decode) {
  return [decode](Words tokens) {
    for (std::string& token : tokens) token = decode(token, &token == tokens.data());
    return tokens;
  };
}

Decoder WordPiece(const Json& json) {
  return EachToken([prefix = json.String("prefix", "##"), tidy = json.Bool("cleanup", true)](
                       std::string_view token, bool first) {
    std::string text = absl::StrCat(first || absl::ConsumePrefix(&token, prefix) ? "" : " ");
    text += token;
    for (const std::string_view start :
         {" .", " ?", " !", " ,", " n't", " 'm", " 's", " 've", " 're"}) {
      if (tidy && text.starts_with(start)) text.erase(0, 1);
    }
    return text;
  });
}

std::string ByteOf(std::string_view token, bool /*first*/) {
  std::string byte;
  const bool is_byte = token.size() == 6 && token.starts_with("<0x") && token.ends_with('>') &&
                       absl::HexStringToBytes(token.substr(3, 2), &byte);
  return is_byte ? byte : std::string(token);
}

Decoder Strip(const Json& json) {
  return EachToken([content = json["content"].AsString(), start = json.Int("start", 0),
                    stop = json.Int("stop", 0)](std::string_view token, bool) {
    for (int64_t i = 0; i < std::min(start, std::ssize(token)); ++i)
      absl::ConsumePrefix(&token, content);
    for (int64_t i = 0; i < std::min(stop, std::ssize(token)); ++i)
      absl::ConsumeSuffix(&token, content);
    return std::string(token);
  });
}

}  // namespace

Json DescribePieceDecoder(bool prefixed) {
  const Json::Array stages = {
      Json::Object{
          {"type", "Replace"}, {"pattern", Json::Object{{"String", "▁"}}}, {"content", " "}},
      Json::Object{{"type", "ByteFallback"}}, Json::Object{{"type", "Fuse"}},
      Json::Object{{"type", "Strip"}, {"content", " "}, {"start", prefixed ? 1 : 0}}};
  return Json::Object{{"type", "Sequence"}, {"decoders", stages}};
}

Decoder MakeDecoder(const Json& json) {
  if (json.is_null()) return [](const Words& tokens) { return Words{absl::StrJoin(tokens, " ")}; };
  const std::string type = json.String("type", "");
  if (type == "Sequence") {
    std::vector<Decoder> stages;
    for (const Json& part : json["decoders"].AsArray()) stages.push_back(MakeDecoder(part));
    return [stages](Words tokens) {
      for (const Decoder& stage : stages) tokens = stage(std::move(tokens));
      return tokens;
    };
  }
  if (type == "ByteLevel")
    return EachToken([](std::string_view token, bool) { return AlphabetToBytes(token); });
  if (type == "WordPiece") return WordPiece(json);
  if (type == "ByteFallback") return EachToken(ByteOf);
  if (type == "Strip") return Strip(json);
  if (type == "Fuse") return [](const Words& tokens) { return Words{absl::StrJoin(tokens, "")}; };
  if (type == "Metaspace") {
    return EachToken(
        [space = json["replacement"].AsString(), prefixed = PrependScheme(json) != "never"](
            std::string_view token, bool first) {
          return absl::StrReplaceAll(token, {{space, first && prefixed ? "" : " "}});
        });
  }
  if (type == "Replace") {
    return EachToken([pattern = Pattern::FromJson(json["pattern"]),
                      content = json["content"].AsString()](std::string_view token, bool) {
      return pattern.ReplaceAll(RepairUtf8(token), content);
    });
  }
  Fail("the decoder '", type, "' is not supported");
}

}  // namespace lockstep::tokenizer
