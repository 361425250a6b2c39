// The inputs that tell a stack where the rows of a batch without padding begin and end.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "generation/feed.h"
#include "ops/math/unpadded.h"

namespace lockstep::models {

// The names of one stack's inputs and lengths.
struct StackNames {
  std::string prefix;   // Of the inputs, as in "decoder_input_ids".
  std::string tokens;   // The count of all rows' tokens.
  std::string longest;  // The length of the longest row.
};

inline StackNames FirstStack() { return {"", "tokens", "seq"}; }
inline StackNames SecondStack() { return {"decoder_", "target_tokens", "target"}; }

struct TokenPlaces {
  // Adds the inputs for rows of these lengths.
  static void AddTo(Feed& feed, const StackNames& names, const std::vector<int64_t>& lengths);

  // Unset for a padded batch.
  static std::optional<TokenPlaces> In(const TensorMap& inputs, const StackNames& names);

  UnpaddedRows rows;
  Tensor positions;    // i64 [1, tokens]: each token's place in its row. See Limits::placeless.
  Tensor row_lengths;  // i64 [1, tokens]: the length of that row.
};

}  // namespace lockstep::models
