#include "models/transformer/token_places.h"

#include <algorithm>

namespace lockstep::models {

void TokenPlaces::AddTo(Feed& feed, const StackNames& names, const std::vector<int64_t>& lengths) {
  std::vector<int64_t> starts;
  std::vector<int64_t> positions;
  std::vector<int64_t> row_lengths;
  for (const int64_t length : lengths) {
    starts.push_back(std::ssize(positions));
    for (int64_t at = 0; at < length; ++at) positions.push_back(at);
    row_lengths.resize(positions.size(), length);
  }
  const Shape tokens = {1, std::ssize(positions)};
  feed.Add(names.prefix + "row_starts", Tensor::FromInts({std::ssize(starts)}, starts), {"batch"});
  feed.Add(names.prefix + "position_ids", Tensor::FromInts(tokens, positions), {"", names.tokens});
  feed.Add(names.prefix + "row_lengths", Tensor::FromInts(tokens, row_lengths), {"", names.tokens});
  // A program learns a length only from an input's shape. This one has no elements.
  feed.Add(names.prefix + "longest_row", Tensor::FromInts({std::ranges::max(lengths), 0}, {}),
           {names.longest});
}

std::optional<TokenPlaces> TokenPlaces::In(const TensorMap& inputs, const StackNames& names) {
  const auto input = [&](const char* name) { return inputs.at(names.prefix + name); };
  if (!inputs.contains(names.prefix + "row_starts")) return std::nullopt;
  return TokenPlaces{{input("row_starts"), input("longest_row").dim(0)},
                     input("position_ids"),
                     input("row_lengths")};
}

}  // namespace lockstep::models
