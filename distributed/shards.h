// How a tensor's elements divide among ranks.
#pragma once

#include <algorithm>

#include "core/memory/buffer.h"
#include "distributed/mesh.h"
#include "kernels/backend.h"

namespace lockstep::distributed {

struct Range {
  int64_t end() const { return start + count; }

  int64_t start;
  int64_t count;
};

// Whole blocks of the gradient norm, so that no sum is regrouped. The last shards may be shorter,
// or empty.
inline int64_t ShardLength(int64_t size, int ranks) {
  return RoundUp(CeilDiv(size, ranks), kernels::kNormBlock);
}

inline Range ShardOf(int64_t size, int rank, int ranks) {
  const int64_t length = ShardLength(size, ranks);
  const int64_t start = std::min(size, rank * length);
  return {start, std::min(length, size - start)};
}

inline Range OwnShard(int64_t size, Axis axis = Axis::kSharding) {
  return ShardOf(size, Group(axis).rank(), Group(axis).size());
}

}  // namespace lockstep::distributed
