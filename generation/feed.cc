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

int64_t WidthOf(const std::vector<std::vector<int32_t>>& rows) {
  int64_t width = 1;
  for (const auto& row : rows) width = std::max(width, std::ssize(row));
  return width;
}

}  // namespace lockstep
