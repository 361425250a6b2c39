// The GGUF container, version 3: typed keys, a list of tensors, and then their aligned bytes.
#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "io/file.h"
#include "models/gguf/blocks.h"
#include "ops/tensor.h"

namespace lockstep::gguf {

// llama.cpp refuses a key whose type is not the one that it expects.
using Value = std::variant<uint32_t, float, bool, std::string, std::vector<int32_t>,
                           std::vector<float>, std::vector<std::string>>;
using Metadata = std::vector<std::pair<std::string, Value>>;

struct StoredTensor {
  std::string name;
  Extents extents;                 // A row comes last, as everywhere in Lockstep.
  std::function<Tensor()> values;  // In f32. Only one tensor need be in memory at a time.
  Format format = Format::kF32;
};

struct Contents {
  Metadata metadata;
  std::vector<StoredTensor> tensors;
};

// Equal contents give an equal file.
void Write(const Contents& contents, AtomicFile& file);

}  // namespace lockstep::gguf
