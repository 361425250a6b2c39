#include "trainer/tasks/tagging/words.h"

#include "data/unicode.h"

namespace lockstep::trainer {

Sentence Sentence::FromText(const Tokenizer& tokenizer, std::string text) {
  Sentence sentence{.text = std::move(text)};
  std::vector<TextSpan> spans;
  bool is_open = false;
  ForEachCharacter(sentence.text, [&](char32_t c, std::string_view bytes) {
    const size_t at = bytes.data() - sentence.text.data();
    const bool stands_alone = IsPunctuation(c) || IsHanCharacter(c);
    const bool continues = std::exchange(is_open, !IsWhitespace(c) && !stands_alone);
    if (IsWhitespace(c)) return;
    if (!continues || stands_alone) spans.push_back({at, at});
    spans.back().end += bytes.size();
  });
  for (TextSpan& span : spans) {
    sentence.words.push_back({span});
    // The space before a word may be its first token, in training too.
    if (span.begin > 0 && sentence.text[span.begin - 1] == ' ') --span.begin;
  }
  const std::vector<int64_t> firsts = tokenizer.EncodeAndLocate(sentence.text, spans, sentence.ids);
  for (size_t i = 0; i < firsts.size(); ++i) sentence.words[i].token = firsts[i];
  return sentence;
}

Sentence Sentence::FromWords(const Tokenizer& tokenizer, const std::vector<std::string>& words) {
  Sentence sentence{.is_listed = true};
  for (const std::string& word : words) {
    const std::string spaced = sentence.words.empty() ? word : " " + word;
    sentence.text += spaced;
    const Ids ids = tokenizer.Encode(spaced);
    sentence.words.push_back({{sentence.text.size() - word.size(), sentence.text.size()},
                              ids.empty() ? -1 : std::ssize(sentence.ids)});
    sentence.ids.insert(sentence.ids.end(), ids.begin(), ids.end());
  }
  return sentence;
}

Sentence Sentence::FromExample(const Example& example) {
  Sentence sentence{.text = {example.labels.begin(), example.labels.end()},
                    .ids = example.ids,
                    .is_listed = example.value.at(0) != 0};
  for (auto word = example.word_starts.begin(); word != example.word_starts.end(); word += 3)
    sentence.words.push_back(
        {{static_cast<size_t>(word[0]), static_cast<size_t>(word[1])}, word[2]});
  return sentence;
}

Example Sentence::ToExample() const {
  Example example{
      .ids = ids, .labels = {text.begin(), text.end()}, .value = {is_listed ? 1.0F : 0.0F}};
  for (const Word& word : words) {
    example.word_starts.insert(example.word_starts.end(), {static_cast<int32_t>(word.bytes.begin),
                                                           static_cast<int32_t>(word.bytes.end),
                                                           static_cast<int32_t>(word.token)});
  }
  return example;
}

}  // namespace lockstep::trainer
