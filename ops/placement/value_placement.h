// How a value lies on the ranks of each mesh axis, as in PyTorch's DTensor.
//
// A tensor's shape is that of this rank's part. Its placements say how the ranks' parts make the
// whole value, which is the one that a single process would compute.
#pragma once

#include <map>
#include <variant>

#include "core/scoped.h"
#include "distributed/shards.h"
#include "ops/tensor.h"

namespace lockstep {

// Every rank has the whole value.
struct Replicated {};

// Each rank has some indices of one axis. The whole axis is `sections` x `units` x `unit` long, and
// a rank has the same run of units in every section.
struct Shard {
  distributed::Range OwnUnits() const;
  Dim OwnLength() const { return sections * OwnUnits().count * unit; }
  Dim WholeLength() const { return sections * units * unit; }

  // True if all ranks have equally many units.
  bool IsEven() const { return units % ranks.size() == 0; }

  // True if each rank has the same indices under both, whichever axes they are on.
  bool HasTheIndicesOf(const Shard& other) const;

  // The same indices, of another axis.
  Shard At(int other_axis) const { return {other_axis, units, unit, sections, ranks}; }

  int axis;
  int64_t units;
  Dim unit = 1;      // Indices that stay on one rank, such as a head's features.
  Dim sections = 1;  // Such as the query, key and value of a joint projection.
  distributed::Group ranks{distributed::Axis::kTensor};
};

// The value is the sum of the ranks' terms. Apply adds them up before it returns, so that no caller
// ever reads one term.
struct Partial {};

using ValuePlacement = std::variant<Replicated, Shard, Partial>;

// A value is replicated along the mesh axes that are not listed.
using Placements = std::map<distributed::Axis, ValuePlacement>;

// Null if `x` is undefined, or not sharded along that axis of the mesh.
const Shard* FindShard(const Tensor& x, distributed::Axis over = distributed::Axis::kTensor);

// The shape that a single process would see.
Shape WholeShape(const Tensor& x);

// `x` with other placements, outside any gradient graph.
Tensor WithPlacements(const Tensor& x, Placements placements);

// Throws if the ranks have different parts of `x`. `what` names it, as in "the loss".
void RequireReplicated(std::string_view what, const Tensor& x);

// For a gradient that a user's code computed for a value with these placements. Throws if the
// gradient is sharded in another way.
void CheckGradientPlacement(std::string_view what, const Tensor& gradient, const Placements& value);

// Ops inside skip their placement rules: they compute on this rank's parts, and their results count
// as replicated. The rules themselves, and the backward walk, run in one.
class [[nodiscard]] LocalScope {
 public:
  explicit LocalScope(bool local = true);

 private:
  ScopedValue<bool> local_;
};

}  // namespace lockstep
