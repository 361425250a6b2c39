// Hashes of weights and optimizer state that are the same in every layout. A hash is a sum over the
// elements, so each rank hashes what it holds, and no tensor is gathered.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ops/tensor.h"

namespace lockstep::trainer {

struct TensorHash {
  std::string name;
  uint64_t hash = 0;         // Of the elements that a checkpoint would save.
  bool copies_agree = true;  // False if two ranks hold other values for one element.
};

// All ranks call it, between steps, and get the same. It leaves out encoded weights, which are
// frozen.
std::vector<TensorHash> HashTensors(const Tensors& tensors);

// The sum of the hashes, in 16 hexadecimal digits. People compare it between their logs, so it must
// stay as docs/same-bits.md defines it.
std::string JointHash(const std::vector<TensorHash>& hashes);

}  // namespace lockstep::trainer
