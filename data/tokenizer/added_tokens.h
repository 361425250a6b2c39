// Tokens such as <|endoftext|>, which are found in the text before anything else splits it.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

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
  // `between` on the non-empty text around them, in order.
  void Split(std::string_view text, After after, Ids& ids,
             const std::function<void(std::string_view, After)>& between) const;

 private:
  const AddedToken* Match(std::string_view text, size_t at) const;

  std::array<std::vector<AddedToken>, 256> by_first_byte_;  // The longest first.
};

}  // namespace lockstep::tokenizer
