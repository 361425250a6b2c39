// Normalizers, which rewrite text before it is split.
#include <cstring>
#include <memory>

#include "absl/strings/escaping.h"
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

// SentencePiece's table of replacements: the size of a double-array trie, the trie, and the
// NUL-terminated strings that its leaves point into.
class CharacterMap {
 public:
  explicit CharacterMap(const std::string& base64) {
    std::string bytes;
    uint32_t size = 0;
    Require(absl::Base64Unescape(base64, &bytes) && bytes.size() >= sizeof(size),
            "the character map is damaged");
    std::memcpy(&size, bytes.data(), sizeof(size));
    Require(size >= sizeof(uint32_t) && size <= bytes.size() - sizeof(size),
            "the character map is damaged");
    units_.resize(size / sizeof(uint32_t));
    std::memcpy(units_.data(), bytes.data() + sizeof(size), units_.size() * sizeof(uint32_t));
    strings_ = bytes.substr(sizeof(size) + size);
  }

  // As Transformers does: a short grapheme as a whole, else character by character.
  std::string Normalize(std::string_view text, After /*after*/) const {
    std::string result;
    while (!text.empty()) {
      const std::string_view grapheme = TakeGrapheme(text);
      if (const char* whole = grapheme.size() < 6 ? Find(grapheme) : nullptr) {
        result += whole;
        continue;
      }
      ForEachCharacter(grapheme, [&](char32_t, std::string_view bytes) {
        const char* replacement = Find(bytes);
        result += replacement ? replacement : bytes;
      });
    }
    return result;
  }

 private:
  // The replacement for the shortest prefix of `key` that has one, or null.
  const char* Find(std::string_view key) const {
    const auto unit_at = [&](size_t at) { return at < units_.size() ? units_[at] : ~0U; };
    const auto offset_of = [](uint32_t unit) { return (unit >> 10) << ((unit & 0x200) >> 6); };
    size_t at = offset_of(units_[0]);
    for (const char c : key) {
      const auto byte = static_cast<uint8_t>(c);
      const uint32_t unit = unit_at(at ^= byte);
      if (byte == 0 || (unit & 0x800000ff) != byte) break;
      at ^= offset_of(unit);
      if ((unit & 0x100) == 0) continue;
      const size_t start = unit_at(at) & 0x7fffffff;
      return start < strings_.size() ? strings_.c_str() + start : nullptr;
    }
    return nullptr;
  }

  std::vector<uint32_t> units_;
  std::string strings_;
};

Normalizer Sequence(const Json::Array& parts) {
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
  if (json.is_null()) return Sequence({});
  const std::string type = json.String("type", "");
  if (type == "Sequence") return Sequence(json["normalizers"].AsArray());
  if (type == "BertNormalizer") return Bert(json);
  if (type == "Lowercase") return [](std::string_view text, After) { return Lowercase(text); };
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return [type](std::string_view text, After) { return NormalizeUnicode(text, type); };
  }
  if (type == "Precompiled") {
    const std::string map = json.String("precompiled_charsmap", "");
    if (map.empty()) return Sequence({});
    return std::bind_front(&CharacterMap::Normalize, std::make_shared<CharacterMap>(map));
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
