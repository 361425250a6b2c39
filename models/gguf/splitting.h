// Which of llama.cpp's ways to prepare a text is a tokenizer's. A GGUF file holds no normalizer and
// no pre-tokenizer, only the name of one that llama.cpp has built in.
#pragma once

#include <string>

#include "io/json.h"

namespace lockstep::gguf {

inline constexpr char kSpaceMark[] = "▁";

// Where a tokenizer of SentencePiece's style puts a space that the text lacks.
enum class Prefix : uint8_t {
  kNever,
  kAlways,     // At the start and after each added token, as llama.cpp does.
  kIfMissing,  // In the same places, unless a space is there.
  kFirst,      // Only at the start, unless a space is there.
};

struct Splitting {
  bool is_byte_level() const { return !name.empty(); }

  std::string name;  // "tokenizer.ggml.pre", for byte-level BPE.
  Prefix prefix = Prefix::kNever;
  bool composes = false;  // It normalizes to NFC, which llama.cpp leaves to whoever wrote the text.
};

// `description` is what Tokenizer::Describe gives. Throws, naming the stage, if there is no match.
Splitting SplittingOf(const Json& description);

}  // namespace lockstep::gguf
