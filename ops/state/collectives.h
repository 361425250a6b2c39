// Collectives as ops. They start transfers and return, so their tensors are not to be read before a
// wait. `name` says which tensors they are, in errors.
#pragma once

#include "distributed/mesh.h"
#include "ops/core/op.h"

namespace lockstep {

// In place. Each does nothing for an empty list, or for one rank.
void StartAllReduce(const Tensors& tensors, distributed::Axis axis, const std::string& name);
void StartReduceScatter(const Tensors& tensors, const std::string& name);
void StartAllGather(const Tensors& tensors, const std::string& name);

// New tensors of `shapes`, from all ranks' shards.
Tensors StartGather(const Tensors& shards, const std::vector<Shape>& shapes,
                    const std::string& name);

// For what StartGather returned.
void WaitFor(const Tensors& gathered);

void WaitForAll();

// Returns when it is done, and for one rank, `x` itself.
Tensor SumOver(distributed::Axis axis, const Tensor& x, const std::string& name);

// The rank's shard of a whole tensor, as a view.
Tensor OwnWindow(const Tensor& whole);

// What a rank sends to scatter or to gather so many bytes. A sum for all ranks takes both.
double BytesForOthers(double bytes, distributed::Axis axis);

}  // namespace lockstep
