// A tokenizer's stages, put together.
#pragma once

#include "absl/container/flat_hash_set.h"
#include "data/tokenizer/added_tokens.h"
#include "data/tokenizer/stages.h"
#include "data/tokenizer/tokenizer.h"

namespace lockstep {

struct Tokenizer::Pipeline {
  // One item of the template that special tokens are added by.
  struct Slot {
    static constexpr int32_t kFirst = -1;
    static constexpr int32_t kSecond = -2;

    int32_t id;  // A token, or one of the two sequences.
    int32_t type_id;
  };

  // It has no stages yet. They refer to `vocabulary`, so a Pipeline stays where it is made.
  explicit Pipeline(Files from);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  std::optional<int32_t> Find(std::string_view token) const;
  int32_t NextId() const { return static_cast<int32_t>(std::max(vocabulary.size(), added.size())); }

  // Appends the ids of a text between two of `raw_tokens`.
  void EncodePart(std::string_view part, tokenizer::After after, Ids& ids) const;

  // All of a tokenizer.json but its added tokens.
  void ReadStages(const Json& description);

  // `json` is the token's text, or an object whose "special" wins over `is_special`. Without
  // `matches_special`, the text of a special token is split like any other.
  void AddToken(const Json& json, int32_t id, bool is_special, bool matches_special = true);

  // The usual templates: BERT's, RoBERTa's, and the same tokens around each sequence.
  void Separate(int32_t start, int32_t separator);
  void SeparateTwice(int32_t start, int32_t separator);
  void Wrap(std::optional<int32_t> before, std::optional<int32_t> after, int32_t second_type);

  Files files;
  Json config;  // tokenizer_config.json, with special_tokens_map.json.

  tokenizer::Vocabulary vocabulary;
  tokenizer::Vocabulary added;
  absl::flat_hash_set<int32_t> special;
  tokenizer::AddedTokens raw_tokens;
  tokenizer::AddedTokens normalized_tokens;

  tokenizer::Normalizer normalize;
  std::function<void(std::string_view normalized, tokenizer::After, Ids&)> encode;
  tokenizer::Decoder decode;
  std::optional<std::string> subword_prefix;  // Of WordPiece.
  std::function<Json()> describe;  // The stages. They are read again, as they are large to keep.

  std::vector<Slot> single = {{Slot::kFirst, 0}};
  std::vector<Slot> pair = {{Slot::kFirst, 0}, {Slot::kSecond, 1}};

  bool cuts_left = false;      // A sequence that is too long loses its start.
  bool tidies_spaces = false;  // Decoded text has no space before punctuation.
  int64_t max_length = INT64_MAX;
  std::vector<std::string> notes;
};

// A special token's text, from a string or an object with "content".
inline const std::string& ContentOf(const Json& token) {
  return (token.Is<std::string>() ? token : token["content"]).AsString();
}

namespace tokenizer {

// A file that holds a JSON object. Empty if there is no such file.
Json ParseNamed(const Tokenizer::Files& files, const std::string& name);

int32_t IdOf(const Json& json);

// Of a tokenizer.json's "model", such as "BPE".
std::string ModelType(const Json& model);

}  // namespace tokenizer
}  // namespace lockstep
