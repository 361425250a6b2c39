#include "models/gguf/merges.h"

#include "data/unicode.h"

namespace lockstep::gguf {

std::vector<std::string> MergesOf(const Json& model) {
  std::vector<std::string> merges;
  for (const Json& merge : model["merges"].AsArray()) {
    merges.push_back(merge.Is<std::string>() ? merge.AsString()
                                             : absl::StrCat(merge.AsArray()[0].AsString(), " ",
                                                            merge.AsArray()[1].AsString()));
  }
  return merges;
}

MergeScores::MergeScores(const Json& model) {
  int64_t rank = 0;
  for (std::string& merge : MergesOf(model)) ranks_[std::move(merge)] = rank++;
}

// Wherever a text comes to two neighbours that spell the token, their characters were joined in the
// order in which they are when the token stands alone. So only that last merge can ever make it.
std::optional<float> MergeScores::Of(std::string_view token) const {
  std::vector<std::string> parts;
  ForEachCharacter(token, [&](char32_t, std::string_view bytes) { parts.emplace_back(bytes); });
  int64_t rank = 0;
  while (parts.size() > 1) {
    std::pair<int64_t, int64_t> best = {INT64_MAX, 0};  // A rank, and the left part.
    for (int64_t left = 0; left + 1 < std::ssize(parts); ++left) {
      const auto found = ranks_.find(absl::StrCat(parts[left], " ", parts[left + 1]));
      if (found != ranks_.end()) best = std::min(best, {found->second, left});
    }
    if (best.first == INT64_MAX) return parts.size() == 2 ? std::nullopt : std::optional(0.0F);
    rank = best.first;
    parts[best.second] += parts[best.second + 1];
    parts.erase(parts.begin() + best.second + 1);
  }
  return static_cast<float>(-rank);
}

}  // namespace lockstep::gguf
