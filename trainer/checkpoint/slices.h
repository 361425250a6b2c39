// How a checkpoint describes the parts in which a tensor is stored, and how any layout reads them.
#pragma once

#include <functional>
#include <utility>

#include "io/json.h"
#include "io/safetensors.h"
#include "ops/tensor.h"

namespace lockstep::trainer {

// The run of elements that this rank saves, and where it begins. Ranks that hold the same elements
// divide them.
std::pair<Tensor, int64_t> PartToSave(const Tensor& tensor);

Json DescribeWhole(const Tensor& tensor, const std::string& file);
Json DescribePart(const Tensor& tensor, const std::string& file, int64_t offset);
Json DescribeTensor(const Tensor& tensor, const Json::Array& slices);

// Overwrites what this rank holds of `tensor`. `open` gives the file of a name.
void LoadSlices(const Json& described,
                const std::function<const SafetensorsReader&(const std::string&)>& open,
                const Tensor& tensor);

}  // namespace lockstep::trainer
