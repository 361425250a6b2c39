#include "models/transformer/token_places.h"

namespace lockstep::models {

std::optional<TokenPlaces> TokenPlaces::In(const TensorMap& inputs, const StackNames& names) {
  const auto input = [&](const char* name) { return inputs.at(names.prefix + name); };
  if (!inputs.contains(names.prefix + "row_starts")) return std::nullopt;
  return TokenPlaces{{input("row_starts"), input("longest_row").dim(0)},
                     input("position_ids"),
                     input("row_lengths")};
}

}  // namespace lockstep::models
