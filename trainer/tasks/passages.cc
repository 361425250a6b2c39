#include "trainer/tasks/passages.h"

#include <algorithm>

#include "data/unicode.h"

namespace lockstep::trainer {
namespace {

bool StartsWithHan(std::string_view text) {
  return !text.empty() && IsHanCharacter(TakeCharacter(text));
}

// The runs of text between white space, each with the space before it.
std::vector<std::string_view> Chunks(std::string_view sentence) {
  std::vector<std::string_view> chunks;
  bool after_space = false;
  ForEachCharacter(sentence, [&](char32_t c, std::string_view bytes) {
    if (chunks.empty() || (IsWhitespace(c) && !after_space)) chunks.emplace_back(bytes.data(), 0);
    chunks.back() = {chunks.back().data(), bytes.data() + bytes.size()};
    after_space = IsWhitespace(c);
  });
  return chunks;
}

// Chinese is taken as segmented if a space stands between two of its characters.
bool IsSegmented(std::string_view sentence) {
  bool segmented = false;
  bool after_han = false;
  bool after_space = false;
  ForEachCharacter(sentence, [&](char32_t c, std::string_view) {
    segmented |= after_han && after_space && IsHanCharacter(c);
    after_space = IsWhitespace(c);
    if (!after_space) after_han = IsHanCharacter(c);
  });
  return segmented;
}

}  // namespace

PassageCutter::PassageCutter(const TaskContext& context, ExampleSink add)
    : context_(context), add_(std::move(add)), room_(context.max_length) {
  if (context.tokenizer)
    room_ -= std::ssize(context.tokenizer->Assemble({}, Ids(), context.max_length).ids);
  Require(room_ >= 2, "--max_seq_length leaves no room for two halves of a passage");
}

std::vector<Ids> PassageCutter::WordsOf(std::string_view sentence) const {
  const Tokenizer& tokenizer = context_.RequireTokenizer();
  const bool segmented = IsSegmented(sentence);
  std::vector<Ids> words;
  for (const std::string_view chunk : Chunks(sentence)) {
    const Ids ids = tokenizer.Encode(chunk, !words.empty());
    context_.CheckIds(ids);
    for (size_t i = 0; i < ids.size(); ++i) {
      // WordPiece marks what continues a word, and sets punctuation and each Han character apart.
      const auto inside_segment = [&] {
        return segmented && (StartsWithHan(tokenizer.Token(ids[i])) ||
                             StartsWithHan(tokenizer.Token(ids[i - 1])));
      };
      if (i == 0 || (tokenizer.StartsWord(ids[i]) && !inside_segment())) words.emplace_back();
      words.back().push_back(ids[i]);
    }
  }
  return words;
}

void PassageCutter::AddLine(std::string_view line) {
  if (StripWhitespace(line).empty()) return EndDocument();
  const std::vector<Ids> words = WordsOf(StripWhitespace(line));
  int64_t length = 0;
  for (const Ids& word : words) length += std::ssize(word);
  if (std::ssize(ids_) + length > room_ && length <= room_) EndDocument();
  if (length > 0) sentence_starts_.push_back(static_cast<int32_t>(ids_.size()));
  for (const Ids& word : words) AddWord(word);
}

void PassageCutter::AddWord(std::span<const int32_t> ids) {
  while (!ids.empty()) {
    const std::span<const int32_t> part = ids.first(std::min(std::ssize(ids), room_));
    if (std::ssize(ids_) + std::ssize(part) > room_) EndDocument();
    word_starts_.push_back(static_cast<int32_t>(ids_.size()));
    ids_.insert(ids_.end(), part.begin(), part.end());
    ids = ids.subspan(part.size());
  }
}

void PassageCutter::EndDocument() {
  const auto size = static_cast<int32_t>(ids_.size());
  std::erase_if(sentence_starts_, [&](int32_t start) { return start == 0 || start == size; });
  if (size > 0) {
    // The halves meet between sentences if they can. A lone word has no second half.
    const Ids cuts = sentence_starts_.empty() ? Ids(word_starts_.begin() + 1, word_starts_.end())
                                              : sentence_starts_;
    const auto off_centre = [&](int32_t cut) { return std::abs(2 * cut - size); };
    word_starts_.insert(word_starts_.begin(),
                        cuts.empty() ? size : std::ranges::min(cuts, {}, off_centre));
    add_({.ids = ids_, .word_starts = word_starts_});
  }
  ids_.clear();
  word_starts_.clear();
  sentence_starts_.clear();
}

}  // namespace lockstep::trainer
