#include "trainer/feed.h"

#include <algorithm>

namespace lockstep::trainer {

void Feed::Add(const std::string& name, const Tensor& tensor,
               const std::vector<std::string>& lengths) {
  tensors[name] = tensor;
  Shape& shape = (types[name] = tensor.type()).shape;
  for (size_t axis = 0; axis < lengths.size(); ++axis) shape[axis] = Dim::Named(lengths[axis]);
}

void Feed::AddPadded(const std::string& name, const std::vector<std::vector<int32_t>>& rows,
                     int64_t width, int64_t padding, const std::string& length) {
  std::vector<int64_t> values(rows.size() * width, padding);
  for (int64_t i = 0; i < std::ssize(rows); ++i)
    std::ranges::copy(rows[i], values.begin() + i * width);
  Add(name, Tensor::FromInts({std::ssize(rows), width}, values), {"batch", length});
}

void Feed::AddMask(const std::vector<std::vector<int32_t>>& rows, int64_t width) {
  std::vector<std::byte> mask(rows.size() * width);
  for (int64_t i = 0; i < std::ssize(rows); ++i)
    std::fill_n(mask.begin() + i * width, rows[i].size(), std::byte{1});
  Add("attention_mask", Tensor::FromBytes({DType::kBool, {std::ssize(rows), width}}, mask),
      {"batch", "seq"});
}

int64_t WidthOf(const std::vector<std::vector<int32_t>>& rows) {
  int64_t width = 1;
  for (const auto& row : rows) width = std::max(width, std::ssize(row));
  return width;
}

}  // namespace lockstep::trainer
