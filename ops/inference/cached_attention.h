// Attention over a paged cache, which it writes in place. Only the CPU has it.
#pragma once

#include "ops/ops.h"

namespace lockstep {

// What a step of generation tells each of its layers. See kernels/cpu/inference/cached_attention.h.
struct CachedRows {
  Tensor cache;  // i64 [pages, layers, key heads, words]
  Tensor rows;   // i64 [rows, 3]: each one's queries, fresh keys and all keys.
  Tensor pages;  // i64 [rows, n]
};

// Adds `key` and `value`, if they are defined, to the rows' pages. Gives the bits of Attention on
// each whole row. All three are [1, tokens, heads, width].
//
// There is no dropout and no key mask. A relative bias is that of one query, and its first column
// also serves all keys that are further back.
Tensor CachedAttention(const Tensor& query, const Tensor& key, const Tensor& value,
                       const AttentionOptions& options, const CachedRows& rows, int64_t layer);

}  // namespace lockstep
