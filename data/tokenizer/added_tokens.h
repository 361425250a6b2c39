// Tokens such as <|endoftext|>, which are found in the text before anything else splits it.
#pragma once

#include <array>
#include <functional>
#include <set>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "data/tokenizer/stages.h"

namespace lockstep::tokenizer {

struct AddedToken {
  std::string content;
  int32_t id = 0;
  bool single_word = false;
  bool strip_left = false;  // These take the white space beside it along.
  bool strip_right = false;
};

class AddedTokens {
 public:
  // Replaces a token with the same content.
  void Add(const AddedToken& token);

  // Appends the ids of the tokens in `text`, the longest where several start together, and calls
  // `between` on the non-empty text around them, in order. `found` gets the text of each token,
  // with the white space that it takes along.
  void Split(std::string_view text, After after, Ids& ids,
             const std::function<void(std::string_view, After)>& between,
             const std::function<void(std::string_view)>& found = nullptr) const;

  // In the order of their ids.
  std::vector<AddedToken> All() const;

 private:
  const AddedToken* Match(std::string_view text, size_t at) const;

  // Gemma has thousands of tokens that begin alike, but they have few lengths.
  absl::flat_hash_map<std::string, AddedToken> by_content_;
  std::array<std::set<size_t, std::greater<>>, 256> lengths_by_first_byte_;
};

}  // namespace lockstep::tokenizer
