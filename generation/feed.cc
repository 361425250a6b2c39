#include "generation/feed.h"

#include <algorithm>

namespace lockstep {

void Feed::Add(const std::string& name, const Tensor& tensor,
               const std::vector<std::string>& lengths) {
  tensors[name] = tensor;
  types[name] = WithNamedLengths(tensor.type(), lengths);
}

TensorType WithNamedLengths(TensorType type, const std::vector<std::string>& lengths) {
  for (size_t axis = 0; axis < lengths.size(); ++axis) {
    if (!lengths[axis].empty()) type.shape[axis] = Dim::Named(lengths[axis]);
  }
  return type;
}

void Feed::AddPadded(const std::string& name, const std::vector<std::vector<int32_t>>& rows,
                     int64_t width, int64_t padding, const std::string& length,
                     const std::string& count) {
  std::vector<int64_t> values(rows.size() * width, padding);
  for (int64_t i = 0; i < std::ssize(rows); ++i)
    std::ranges::copy(rows[i], values.begin() + i * width);
  Add(name, Tensor::FromInts({std::ssize(rows), width}, values), {count, length});
}

void Feed::AddMask(const std::string& name, const std::vector<int64_t>& sizes, int64_t width,
                   const std::string& length) {
  std::vector<std::byte> mask(sizes.size() * width);
  for (int64_t i = 0; i < std::ssize(sizes); ++i)
    std::fill_n(mask.begin() + i * width, sizes[i], std::byte{1});
  Add(name, Tensor::FromBytes({DType::kBool, {std::ssize(sizes), width}}, mask), {"batch", length});
}

void Feed::AddEncoderInputs(const std::vector<std::vector<int32_t>>& ids,
                            const std::vector<std::vector<int32_t>>* type_ids) {
  const int64_t width = WidthOf(ids);
  std::vector<int64_t> sizes;
  for (const auto& row : ids) sizes.push_back(std::ssize(row));
  AddPadded("input_ids", ids, width, 0, "seq");
  AddMask("attention_mask", sizes, width, "seq");
  if (type_ids) AddPadded("token_type_ids", *type_ids, width, 0, "seq");
}

void Feed::AddEndToEnd(const std::string& name, const std::vector<std::vector<int32_t>>& rows,
                       const std::vector<int64_t>& lengths, int64_t filler,
                       const std::string& tokens) {
  std::vector<int64_t> values;
  for (size_t i = 0; i < lengths.size(); ++i) {
    const size_t end = values.size() + lengths[i];
    if (i < rows.size()) values.insert(values.end(), rows[i].begin(), rows[i].end());
    values.resize(end, filler);
  }
  Add(name, Tensor::FromInts({1, std::ssize(values)}, values), {"", tokens});
}

void Feed::AddPlaces(const StackNames& names, const std::vector<int64_t>& lengths) {
  std::vector<int64_t> starts;
  std::vector<int64_t> positions;
  std::vector<int64_t> row_lengths;
  for (const int64_t length : lengths) {
    starts.push_back(std::ssize(positions));
    for (int64_t at = 0; at < length; ++at) positions.push_back(at);
    row_lengths.resize(positions.size(), length);
  }
  const Shape tokens = {1, std::ssize(positions)};
  Add(names.prefix + "row_starts", Tensor::FromInts({std::ssize(starts)}, starts), {"batch"});
  Add(names.prefix + "position_ids", Tensor::FromInts(tokens, positions), {"", names.tokens});
  Add(names.prefix + "row_lengths", Tensor::FromInts(tokens, row_lengths), {"", names.tokens});
  // A program learns a length only from an input's shape. This one has no elements.
  Add(names.prefix + "longest_row", Tensor::FromInts({std::ranges::max(lengths), 0}, {}),
      {names.longest});
}

int64_t WidthOf(const std::vector<std::vector<int32_t>>& rows) {
  int64_t width = 1;
  for (const auto& row : rows) width = std::max(width, std::ssize(row));
  return width;
}

}  // namespace lockstep
