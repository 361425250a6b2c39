// The inputs that tell a stack where the rows of a batch without padding begin and end.
#pragma once

#include <optional>

#include "generation/feed.h"
#include "ops/math/unpadded.h"

namespace lockstep::models {

struct TokenPlaces {
  // What Feed::AddPlaces added. Unset for a padded batch.
  static std::optional<TokenPlaces> In(const TensorMap& inputs, const StackNames& names);

  UnpaddedRows rows;
  Tensor positions;    // i64 [1, tokens]: each token's place in its row. See Limits::placeless.
  Tensor row_lengths;  // i64 [1, tokens]: the length of that row.
};

}  // namespace lockstep::models
