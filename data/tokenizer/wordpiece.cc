// WordPiece: the longest token that fits, again and again. A word that gets stuck is unknown.
#include "data/tokenizer/stages.h"
#include "data/unicode.h"

namespace lockstep::tokenizer {

WordEncoder MakeWordPiece(const Json& model, Vocabulary& vocabulary) {
  for (const auto& [token, id] : model["vocab"].AsObject()) vocabulary.Add(token, id.AsInt());
  return [&vocabulary, unknown = vocabulary.Get(model.String("unk_token", "[UNK]")),
          prefix = model.String("continuing_subword_prefix", "##"),
          limit = model.Int("max_input_chars_per_word", 100)](std::string_view word, Ids& ids) {
    std::vector<size_t> bounds = {0};
    ForEachCharacter(word, [&](char32_t, std::string_view bytes) {
      bounds.push_back(bounds.back() + bytes.size());
    });
    const int64_t length = std::ssize(bounds) - 1;
    if (length > limit) return ids.push_back(unknown);
    const size_t kept = ids.size();
    for (int64_t start = 0, end = length; start < length; start = std::exchange(end, length)) {
      std::optional<int32_t> id;
      for (; end > start; --end) {
        id = vocabulary.Find(absl::StrCat(start == 0 ? "" : prefix,
                                          word.substr(bounds[start], bounds[end] - bounds[start])));
        if (id) break;
      }
      if (!id) {
        ids.resize(kept);
        return ids.push_back(unknown);
      }
      ids.push_back(*id);
    }
  };
}

}  // namespace lockstep::tokenizer
