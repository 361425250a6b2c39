// The keys and values that generation carries from one step to the next, as a model sees them. They
// are plain inputs and outputs, so that a step can be compiled.
//
// A paged cache is one input, which attention writes in place, for many rows at once. A copied
// cache has an input and an output for each entry, and any device can run it.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "io/json.h"
#include "ops/inference/cached_attention.h"

namespace lockstep {

// The prefixes of a copied cache's names among a step's inputs and outputs. Self-attention's
// entries grow with each step. Cross-attention's are computed once, from the source text.
inline constexpr std::string_view kGrowingCache = "past/";
inline constexpr std::string_view kFixedCache = "source/";

// What a page has for each of its tokens.
struct PageShape {
  static PageShape FromJson(const Json& json);
  Json ToJson() const;

  int64_t layers;
  int64_t heads;  // This rank's key heads.
  int64_t width;

  // In a longer row, a token's key depends on that length, so the row shares no keys with another.
  int64_t stable_length = INT64_MAX;
};

// A default cache is off, and keeps nothing.
class KvCache {
 public:
  KvCache() = default;

  // Reads the cache among `inputs`. A copied one has no entries at the first step.
  explicit KvCache(const TensorMap& inputs) : inputs_(&inputs) {}

  bool is_paged() const { return inputs_ != nullptr && inputs_->contains("cache"); }

  // True if this step runs the encoder, for the keys and values of cross-attention.
  bool reads_source() const { return is_paged() ? inputs_->contains("input_ids") : length() == 0; }

  // For a paged cache, whose step has its rows end to end, as [1, tokens].
  CachedRows Rows(bool of_source) const;
  const Tensor& positions() const { return inputs_->at("decoder_position_ids"); }
  const Tensor& row_lengths() const { return inputs_->at("decoder_row_lengths"); }
  const Tensor& last_tokens() const {
    return inputs_->at("last_tokens");
  }  // Those that get logits.

  // The rest is for a copied cache, whose entries are [batch, length, heads, width].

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
