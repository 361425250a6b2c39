// The merges of a BPE model, in the two forms that llama.cpp takes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "io/json.h"

namespace lockstep::gguf {

// Each as its two tokens around a space, in order. `model` is that of a tokenizer.json.
std::vector<std::string> MergesOf(const Json& model);

// For SentencePiece's style, llama.cpp has no merges. It joins any neighbours that spell a token,
// the one with the highest score first.
class MergeScores {
 public:
  explicit MergeScores(const Json& model);

  // The score with which that joins the same tokens as the merges do. Unset if there is none, since
  // the merges leave this token in two parts.
  std::optional<float> Of(std::string_view token) const;

 private:
  absl::flat_hash_map<std::string, int64_t> ranks_;
};

}  // namespace lockstep::gguf
