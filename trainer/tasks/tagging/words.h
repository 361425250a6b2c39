// A text as words, and the token with which each begins.
#pragma once

#include <string>
#include <vector>

#include "trainer/tasks/token_rows.h"

namespace lockstep::trainer {

struct Sentence {
  struct Word {
    TextSpan bytes;
    int64_t token;  // Its first, in `ids`. Negative if the tokenizer drops the whole word.
  };

  // Cut at white space, and around each punctuation mark and Han character, as BERT cuts it.
  static Sentence FromText(const Tokenizer& tokenizer, std::string text);

  // The text is the words with a space between them. No token spans two.
  static Sentence FromWords(const Tokenizer& tokenizer, const std::vector<std::string>& words);

  // For the cache. `word_starts` holds each word's three numbers, and `labels` the text's bytes.
  static Sentence FromExample(const Example& example);
  Example ToExample() const;

  std::string text;
  Ids ids;  // Without special tokens.
  std::vector<Word> words;
  bool is_listed = false;  // The words were given.
};

}  // namespace lockstep::trainer
