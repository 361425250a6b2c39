#include "ops/placement/value_placement.h"

#include "core/error.h"
#include "ops/core/runtime.h"
#include "ops/core/storage.h"

namespace lockstep {
namespace {

const Shard* ShardIn(const Placements& placements, distributed::Axis over) {
  const auto found = placements.find(over);
  return found == placements.end() ? nullptr : std::get_if<Shard>(&found->second);
}

}  // namespace

distributed::Range Shard::OwnUnits() const {
  const int64_t start = units * ranks.rank() / ranks.size();
  return {start, units * (ranks.rank() + 1) / ranks.size() - start};
}

bool Shard::HasTheIndicesOf(const Shard& other) const {
  return sections == other.sections && WholeLength() == other.WholeLength() &&
         (units == other.units || (IsEven() && other.IsEven()));
}

const Shard* FindShard(const Tensor& x, distributed::Axis over) {
  return x.defined() ? ShardIn(x.impl().placements, over) : nullptr;
}

Shape WholeShape(const Tensor& x) {
  Shape shape = x.shape();
  const Shard* shard = FindShard(x);
  if (shard != nullptr && !Context().local) shape[shard->axis] = shard->WholeLength();
  return shape;
}

Tensor WithPlacements(const Tensor& x, Placements placements) {
  Tensor view = ViewOf(x, x.type());
  view.impl().placements = std::move(placements);
  return view;
}

void RequireReplicated(std::string_view what, const Tensor& x) {
  Require(x.impl().placements.empty(), what, " (", x.type(),
          ") is sharded: each tensor-parallel rank has only some of these features");
}

void CheckGradientPlacement(std::string_view what, const Tensor& gradient,
                            const Placements& value) {
  for (const auto& [over, placement] : gradient.impl().placements) {
    const auto& given = std::get<Shard>(placement);
    const Shard* wanted = ShardIn(value, over);
    Require(wanted != nullptr && wanted->axis == given.axis && wanted->HasTheIndicesOf(given), what,
            " returned a gradient (", gradient.type(),
            ") that the tensor-parallel ranks shard otherwise than its value");
  }
}

LocalScope::LocalScope(bool local) : local_(Context().local, local) {}

}  // namespace lockstep
