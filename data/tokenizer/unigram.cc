// Unigram: the split of a word whose tokens have the highest total score.
#include <algorithm>
#include <cmath>
#include <memory>
#include <ranges>

#include "data/tokenizer/stages.h"
#include "data/unicode.h"

namespace lockstep::tokenizer {
namespace {

class Unigram {
 public:
  Unigram(const Json& model, Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        byte_fallback_(model.Bool("byte_fallback", false)),
        unknown_(model.Int("unk_id", -1)) {
    for (const Json& entry : model["vocab"].AsArray()) {
      Require(entry.AsArray().size() == 2, "a Unigram entry must be a token and its score");
      const std::string& token = entry.AsArray()[0].AsString();
      vocabulary.Add(token, std::ssize(scores_));
      scores_.push_back(entry.AsArray()[1].AsDouble());
      longest_ = std::max(longest_, token.size());
    }
    Require(unknown_ >= 0 && unknown_ < std::ssize(scores_),
            "the Unigram model has no unknown token");
    unknown_score_ = std::ranges::min(scores_) - 10;  // SentencePiece's penalty.
  }

  void Encode(std::string_view word, Ids& ids) const {
    const std::vector<Path> best = BestPaths(word);
    std::vector<std::pair<int64_t, std::string_view>> tokens;
    for (size_t end = word.size(); end > 0;) {
      size_t start = best[end].start;
      while (best[end].id == unknown_ && start > 0 && best[start].id == unknown_)
        start = best[start].start;
      tokens.emplace_back(best[end].id, word.substr(start, end - start));
      end = start;
    }
    for (const auto& [id, text] : std::views::reverse(tokens)) {
      if (id != unknown_ || !byte_fallback_ || !AppendByteTokens(text, vocabulary_, ids)) {
        ids.push_back(static_cast<int32_t>(id));
      }
    }
  }

 private:
  // The best way to a byte offset, by its last token.
  struct Path {
    double score = 0;
    size_t start = 0;
    int64_t id = -1;
  };

  std::vector<Path> BestPaths(std::string_view word) const {
    std::vector<Path> best(word.size() + 1);
    ForEachCharacter(word, [&](char32_t, std::string_view first) {
      const size_t start = first.data() - word.data();
      const auto offer = [&](size_t length, int64_t id, double score) {
        Path& path = best[start + length];
        score += best[start].score;
        if (path.id < 0 || score > path.score) path = {score, start, id};
      };
      if (!vocabulary_.Find(first)) offer(first.size(), unknown_, unknown_score_);
      for (size_t length = first.size(); length <= std::min(longest_, word.size() - start);
           ++length) {
        if (const auto id = vocabulary_.Find(word.substr(start, length)))
          offer(length, *id, scores_[*id]);
      }
    });
    return best;
  }

  const Vocabulary& vocabulary_;
  bool byte_fallback_;
  int64_t unknown_;
  double unknown_score_ = 0;
  std::vector<double> scores_;
  size_t longest_ = 0;
};

}  // namespace

WordEncoder MakeUnigram(const Json& model, Vocabulary& vocabulary) {
  return std::bind_front(&Unigram::Encode, std::make_shared<Unigram>(model, vocabulary));
}

}  // namespace lockstep::tokenizer
