// The stages of a tokenizer.json, each built from its part of the file.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "io/json.h"

namespace lockstep::tokenizer {

using Ids = std::vector<int32_t>;
using Words = std::vector<std::string>;

// What comes before a run of text. It decides whether a space is put in front.
enum class After : uint8_t { kNothing, kAddedToken, kMoreText };

using Normalizer = std::function<std::string(std::string_view text, After after)>;
using PreTokenizer = std::function<Words(const Words& words, After after)>;
using WordEncoder = std::function<void(std::string_view word, Ids& ids)>;
using Decoder = std::function<Words(Words tokens)>;

class Vocabulary {
 public:
  static constexpr int64_t kMaxSize = 1 << 24;

  void Add(const std::string& token, int64_t id);

  std::optional<int32_t> Find(std::string_view token) const;
  int32_t Get(std::string_view token) const;  // Throws if it is missing.

  // Empty for an id with no token.
  std::string_view Token(int64_t id) const {
    return id >= 0 && id < size() ? std::string_view(tokens_[id]) : "";
  }
  int64_t size() const { return std::ssize(tokens_); }

 private:
  absl::flat_hash_map<std::string, int32_t> ids_;
  Words tokens_;
};

// Each takes null for "none", and refuses a type that it does not know.
Normalizer MakeNormalizer(const Json& json);
PreTokenizer MakePreTokenizer(const Json& json);
Decoder MakeDecoder(const Json& json);

// Each fills `vocabulary` from the file's "model", and keeps a reference to it.
WordEncoder MakeBpe(const Json& model, Vocabulary& vocabulary);
WordEncoder MakeWordPiece(const Json& model, Vocabulary& vocabulary);
WordEncoder MakeUnigram(const Json& model, Vocabulary& vocabulary);

// Appends a token such as <0x0A> for each byte. False, with nothing added, if one is missing.
bool AppendByteTokens(std::string_view bytes, const Vocabulary& vocabulary, Ids& ids);

// Byte-level BPE writes each byte as a printable character.
std::string BytesToAlphabet(std::string_view bytes);
std::string AlphabetToBytes(std::string_view text);

// The decoder for SentencePiece's tokens. `prefixed` says that a space was put before the text.
Json DescribePieceDecoder(bool prefixed);

// For a Metaspace stage: "always", "first" or "never".
std::string PrependScheme(const Json& json);

}  // namespace lockstep::tokenizer
