// The text of tokens that come one at a time.
#pragma once

#include <functional>

#include "data/tokenizer/tokenizer.h"

namespace lockstep {

// Gives the pieces of Tokenizer::DecodeAfter, at a cost that does not grow with the text.
class TextStream {
 public:
  // `on_text` may be null. It also gets each piece that is not empty.
  TextStream(Tokenizer tokenizer, Tokenizer::Ids prompt,
             std::function<void(std::string_view)> on_text = nullptr)
      : tokenizer_(std::move(tokenizer)),
        on_text_(std::move(on_text)),
        before_(std::move(prompt)) {}

  // What no later token can change. It may be empty, as when a token ends inside a character.
  std::string Add(int32_t token);

  // What is left.
  std::string Finish() { return Take(tokenizer_.DecodeAfter(before_, open_)); }

  // All pieces so far.
  const std::string& text() const { return text_; }

 private:
  std::string Take(const std::string& of_open);

  Tokenizer tokenizer_;
  std::function<void(std::string_view)> on_text_;
  Tokenizer::Ids before_;  // The last tokens whose text is settled.
  Tokenizer::Ids open_;    // Those since.
  size_t given_ = 0;       // How much of their text has been given.
  std::string text_;
};

// True if the last token completes one of `stops`. Special tokens count with their text.
bool CompletesStop(const Tokenizer& tokenizer, std::span<const int32_t> tokens,
                   const std::vector<std::string>& stops);

}  // namespace lockstep
