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

  // The stages refer to `vocabulary`, so a Pipeline stays where it is made.
  explicit Pipeline(Files from);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  std::optional<int32_t> Find(std::string_view token) const;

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

  std::vector<Slot> single = {{Slot::kFirst, 0}};
  std::vector<Slot> pair = {{Slot::kFirst, 0}, {Slot::kSecond, 1}};
};

// A special token's text, from a string or an object with "content".
inline const std::string& ContentOf(const Json& token) {
  return (token.Is<std::string>() ? token : token["content"]).AsString();
}

}  // namespace lockstep
