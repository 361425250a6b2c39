// SentencePiece's table of replacements: the size of a double-array trie, the trie, and the
// NUL-terminated strings that its leaves point into.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::tokenizer {

class CharacterMap {
 public:
  // Throws unless every lookup stays within the table.
  explicit CharacterMap(std::string_view bytes);

  // As Transformers does: a short grapheme as a whole, else character by character.
  std::string Normalize(std::string_view text) const;

 private:
  // Checks what lies below a node, and returns the most keys on one path. `known` holds the
  // results so far.
  int CheckBelow(size_t base, int depth, std::vector<int>& known) const;

  // The replacement for the shortest prefix of `key` that has one, or null.
  const char* Find(std::string_view key) const;

  std::vector<uint32_t> units_;
  std::string strings_;
};

}  // namespace lockstep::tokenizer
