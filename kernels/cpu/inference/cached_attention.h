// Attention for generation: the rows' keys and values lie in pages, and are written in place.
//
// A page holds them as the product unit reads them, so a step packs nothing again and only streams
// through them. The result has the bits that `attention` gives the whole row.
#pragma once

#include "core/memory/buffer.h"
#include "kernels/backend.h"

namespace lockstep::kernels::cpu {

inline constexpr int64_t kPageTokens = 64;

// The i64 words of one head of one layer in a page: its keys, and then its values.
constexpr int64_t WordsOfPageHead(int64_t width) { return kPageTokens * RoundUp(width, 32); }

// What a step does for one row. Its queries are the last of its `keys`, if it is causal.
struct CachedRow {
  int64_t queries;
  int64_t fresh_keys;  // The last of its keys, which this step adds.
  int64_t keys;
};

struct CachedAttentionInputs {
  const Array& query;  // [1, all rows' queries, heads, width]
  const Array& key;    // [1, all rows' fresh keys, key_heads, width]. Absent if there are none.
  const Array& value;
  const Array& bias;   // Optional [heads, n], by rising place up to the query's own. The first
                       // serves all before.
  const Array& cache;  // i64 [pages, layers, key_heads, WordsOfPageHead]
  const Array& rows;   // i64 [rows, 3]: a CachedRow for each.
  const Array& pages;  // i64 [rows, n]: each row's pages, in order.
  int64_t layer;
  float scale;
  bool causal;
  int64_t window;  // As in AttentionInputs. It needs `causal`.
};

// `y` is like the query. Throws if the rows or the pages do not fit the rest.
void CachedAttention(const CachedAttentionInputs& inputs, const Array& y);

}  // namespace lockstep::kernels::cpu
