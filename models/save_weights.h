// Named tensors, such as a module's parameters and an optimizer's state, in a safetensors file.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "ops/tensor.h"

namespace lockstep {

// The file appears whole or not at all. In any layout, all ranks call it, and rank 0 writes.
absl::Status SaveWeights(const std::string& path, const Tensors& tensors);

// Overwrites each tensor with the stored one of its name, or on an error, none. Call it before the
// tensors are divided among ranks.
absl::Status LoadWeights(const std::string& path, const Tensors& tensors);

}  // namespace lockstep
