// Byte-pair encoding: of a word's adjacent tokens, the pair with the earliest merge joins first.
#include <memory>
#include <queue>
#include <tuple>

#include "absl/strings/str_split.h"
#include "data/tokenizer/stages.h"
#include "data/unicode.h"

namespace lockstep::tokenizer {
namespace {

class Bpe {
 public:
  Bpe(const Json& model, Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        byte_fallback_(model.Bool("byte_fallback", false)),
        fuse_unknown_(model.Bool("fuse_unk", false)),
        whole_words_(model.Bool("ignore_merges", false)) {
    Require(model.Double("dropout", 0) == 0 &&
                model.String("continuing_subword_prefix", "").empty() &&
                model.String("end_of_word_suffix", "").empty(),
            "BPE with dropout, a subword prefix or a word suffix is not supported");
    for (const auto& [token, id] : model["vocab"].AsObject()) vocabulary.Add(token, id.AsInt());
    if (!model["unk_token"].is_null()) unknown_ = vocabulary.Get(model["unk_token"].AsString());
    int32_t rank = 0;
    for (const Json& merge : model["merges"].AsArray()) {
      Words pair;
      if (merge.Is<std::string>()) {
        pair = absl::StrSplit(merge.AsString(), ' ');
      } else {
        for (const Json& token : merge.AsArray()) pair.push_back(token.AsString());
      }
      Require(pair.size() == 2, "merge ", rank + 1, " is not a pair");
      const std::pair parts{vocabulary.Get(pair[0]), vocabulary.Get(pair[1])};
      merges_[parts] = {rank++, vocabulary.Get(pair[0] + pair[1])};
    }
  }

  void Encode(std::string_view word, Ids& ids) const {
    if (const auto whole = whole_words_ ? vocabulary_.Find(word) : std::nullopt)
      return ids.push_back(*whole);
    for (const int32_t id : Merge(Characters(word))) {
      if (id != kMerged) ids.push_back(id);
    }
  }

 private:
  static constexpr int32_t kMerged = -1;

  struct Rule {
    int32_t rank;
    int32_t result;
  };

  Ids Characters(std::string_view word) const {
    Ids ids;
    bool after_unknown = false;
    ForEachCharacter(word, [&](char32_t, std::string_view bytes) {
      const std::optional<int32_t> id = vocabulary_.Find(bytes);
      if (id) ids.push_back(*id);
      const bool known = id || (byte_fallback_ && AppendByteTokens(bytes, vocabulary_, ids));
      if (!known && unknown_ && !(fuse_unknown_ && after_unknown)) ids.push_back(*unknown_);
      after_unknown = !known;
    });
    return ids;
  }

  // A linked list and a heap keep this near-linear for a word as long as a document.
  Ids Merge(Ids ids) const {
    const int size = static_cast<int>(ids.size());
    std::vector<int> previous(size);
    std::vector<int> next(size);
    const auto rule_at = [&](int left) -> const Rule* {
      if (left < 0 || next[left] == size) return nullptr;
      const auto found = merges_.find({ids[left], ids[next[left]]});
      return found == merges_.end() ? nullptr : &found->second;
    };
    using Candidate = std::pair<int32_t, int>;  // Rank and position.
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
    const auto offer = [&](int left) {
      if (const Rule* rule = rule_at(left)) queue.emplace(rule->rank, left);
    };
    for (int i = 0; i < size; ++i) {
      previous[i] = i - 1;
      next[i] = i + 1;
      offer(i);
    }
    while (!queue.empty()) {
      const auto [rank, left] = queue.top();
      queue.pop();
      const Rule* rule = rule_at(left);
      if (rule == nullptr || rule->rank != rank) continue;  // A neighbour has changed since.
      ids[left] = rule->result;
      ids[next[left]] = kMerged;
      next[left] = next[next[left]];
      if (next[left] != size) previous[next[left]] = left;
      offer(previous[left]);
      offer(left);
    }
    return ids;
  }

  const Vocabulary& vocabulary_;
  bool byte_fallback_;
  bool fuse_unknown_;
  bool whole_words_;
  std::optional<int32_t> unknown_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Rule> merges_;
};

}  // namespace

WordEncoder MakeBpe(const Json& model, Vocabulary& vocabulary) {
  return std::bind_front(&Bpe::Encode, std::make_shared<Bpe>(model, vocabulary));
}

}  // namespace lockstep::tokenizer
