// Attention on ranks that each hold a run of the tokens (Ulysses). They swap tokens for heads, so
// that each attends over all tokens with some heads, and no sum crosses ranks.
#pragma once

#include "ops/math/unpadded.h"

namespace lockstep {

// One rank's heads. They are whole key heads, with all the query heads that read those. All ranks
// have equally many, so the last ones may have heads of zeros.
class SwappedHeads {
 public:
  // For this rank's runs, [1, run, heads, width].
  SwappedHeads(const Tensor& query, const Tensor& key, SharedRuns queries, SharedRuns keys);

  // These give [1, tokens, own heads, width]. The second is for the value too.
  Tensor Query(const Tensor& run) const;
  Tensor Key(const Tensor& run) const;

  // The own heads' rows of a relative bias, if there is one.
  Tensor Bias(const Tensor& bias) const;

  // From the own heads' result to that of this rank's run.
  Tensor Back(const Tensor& result) const;

  // What dropout adds to a head's index among the swapped ones, to get that in the model.
  int64_t HeadOffset() const;

 private:
  Tensor query_;
  SharedRuns queries_;
  SharedRuns keys_;
  int64_t key_heads_;
  int64_t query_heads_;
};

}  // namespace lockstep
