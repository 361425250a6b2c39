// Normalizers, which rewrite text before it is split.
#include <memory>

#include "absl/strings/escaping.h"
#include "data/tokenizer/character_map.h"
#include "data/tokenizer/pattern.h"
#include "data/tokenizer/stages.h"
#include "data/unicode.h"

namespace lockstep::tokenizer {
namespace {

std::string StripMarks(std::string_view text) {
  std::string result;
  ForEachCharacter(text, [&](char32_t c, std::string_view bytes) {
    if (!IsNonspacingMark(c)) result += bytes;
  });
  return result;
}

Normalizer Bert(const Json& json) {
  const bool lowercase = json.Bool("lowercase", true);
  return [lowercase, clean = json.Bool("clean_text", true),
          han = json.Bool("handle_chinese_chars", true),
          strip = json.Bool("strip_accents", lowercase)](std::string_view text, After) {
    std::string result;
    ForEachCharacter(text, [&](char32_t c, std::string_view bytes) {
      const bool breaks = c == '\t' || c == '\n' || c == '\r';
      if (clean && !breaks && (c == kReplacementCharacter || IsControl(c))) return;
      const char* space = han && IsHanCharacter(c) ? " " : "";
      absl::StrAppend(&result, space, clean && IsWhitespace(c) ? " " : bytes, space);
    });
    if (strip) result = StripMarks(NormalizeUnicode(result, "NFD"));
    return lowercase ? Lowercase(result) : result;
  };
}

Normalizer Precompiled(const std::string& base64) {
  std::string bytes;
  Require(absl::Base64Unescape(base64, &bytes), "the character map is not base64");
  return [map = std::make_shared<CharacterMap>(bytes)](std::string_view text, After) {
    return map->Normalize(text);
  };
}

Normalizer InTurn(const Json::Array& parts) {
  std::vector<Normalizer> stages;
  for (const Json& part : parts) stages.push_back(MakeNormalizer(part));
  return [stages](std::string_view text, After after) {
    std::string result(text);
    for (const Normalizer& stage : stages) result = stage(result, after);
    return result;
  };
}

}  // namespace

Normalizer MakeNormalizer(const Json& json) {
  if (json.is_null()) return InTurn({});
  const std::string type = json.String("type", "");
  if (type == "Sequence") return InTurn(json["normalizers"].AsArray());
  if (type == "BertNormalizer") return Bert(json);
  if (type == "Lowercase") return [](std::string_view text, After) { return Lowercase(text); };
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return [type](std::string_view text, After) { return NormalizeUnicode(text, type); };
  }
  if (type == "Precompiled") {
    const std::string map = json.String("precompiled_charsmap", "");
    if (map.empty()) return InTurn({});
    return Precompiled(map);
  }
  if (type == "Prepend") {
    return [prefix = json["prepend"].AsString()](std::string_view text, After after) {
      return absl::StrCat(text.empty() || after == After::kMoreText ? "" : prefix, text);
    };
  }
  if (type == "Replace") {
    return [pattern = Pattern::FromJson(json["pattern"]), content = json["content"].AsString()](
               std::string_view text, After) { return pattern.ReplaceAll(text, content); };
  }
  if (type == "Strip") {
    return [left = json.Bool("strip_left", true), right = json.Bool("strip_right", true)](
               std::string_view text, After) {
      return std::string(StripWhitespace(text, left, right));
    };
  }
  Fail("the normalizer '", type, "' is not supported");
}

}  // namespace lockstep::tokenizer
