// The keys and values that generation carries from one step to the next, as plain inputs and
// outputs, so that a step can be compiled.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "ops/tensor.h"

namespace lockstep {

// The prefixes of the cache's names among a step's inputs and outputs. Self-attention's entries
// grow with each step. Cross-attention's are computed once, from the source text.
inline constexpr std::string_view kGrowingCache = "past/";
inline constexpr std::string_view kFixedCache = "source/";

// Entries are [batch, length, heads, width]. A default cache is off, and keeps nothing.
class KvCache {
 public:
  KvCache() = default;

  // Reads the entries among `inputs`. There are none at the first step.
  explicit KvCache(const TensorMap& inputs) : inputs_(&inputs) {}

  // How many tokens earlier steps took.
  Dim length() const;

  // What earlier steps gave under `name`, followed by `fresh`.
  Tensor Extend(const std::string& name, const Tensor& fresh);

  // What `compute` gave at the first step.
  Tensor Keep(const std::string& name, const std::function<Tensor()>& compute);

  // The entries that this step made or changed.
  const TensorMap& outputs() const { return outputs_; }

 private:
  const TensorMap* inputs_ = nullptr;
  TensorMap outputs_;
};

}  // namespace lockstep
