// Collectives on lists of arrays. Small arrays share a transfer and large ones take several, so
// that staging memory is bounded.
//
// Each call adds to the Stream and returns. Its arrays must stay until they have been waited for.
// `name` says which they are, and is equal on all ranks.
#pragma once

#include <string>
#include <vector>

#include "distributed/communicator.h"
#include "distributed/mesh.h"
#include "kernels/backend.h"

namespace lockstep::distributed {

// In elements. NCCL needs far larger transfers than MPI does to reach its bandwidth.
struct TransferSizes {
  int64_t bucket;    // Gradients are sent once so many are ready.
  int64_t alone;     // A sum of this size goes at once, and leaves the bucket to smaller ones.
  int64_t unpacked;  // From this size on, a sum is not worth packing.
  int64_t piece;     // The most in one transfer of such a sum.
  int64_t round;     // The most in one transfer through staging memory.
};

TransferSizes SizesOfTransfers();

inline Span SpanOf(const kernels::Array& array) { return {array.data, array.dtype, array.size()}; }
inline kernels::Array ArrayOf(Span span) { return {span.data, span.dtype, {span.count}}; }

// On the current device.
void Copy(Span from, Span to);

void AllReduce(Axis axis, const std::vector<Span>& arrays, const std::string& name);

// These cut each array into shards along the sharding axis.

// Leaves the sum in the rank's own shard of each array.
void ReduceScatter(const std::vector<Span>& arrays, const std::string& name);

// A shard may lie inside its whole.
void AllGather(const std::vector<Span>& shards, const std::vector<Span>& wholes,
               const std::string& name);

struct ScatteredGradient {
  Span gradient;
  kernels::Contribution how;
  Span sum;         // The rank's shard.
  int64_t* status;  // The rank's own.
};

// Adds all ranks' gradients to the shards of their sums. It has read the gradients when it returns.
void ScatterGradients(const std::vector<ScatteredGradient>& gradients, const std::string& name);

}  // namespace lockstep::distributed
