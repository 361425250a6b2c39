#include "ops/placement/reshape_rule.h"

#include <algorithm>
#include <optional>

#include "ops/core/infer.h"

namespace lockstep {
namespace {

// The shard that `axis` of the shape `to` would be, if the ranks' parts can lie along that axis.
std::optional<Shard> ShardAlong(const Shape& from, const Shard& shard, const Shape& to, int axis) {
  // Equal leading axes cancel first, since a length such as past+fresh is no divisor for a Dim.
  const int common = std::min(shard.axis, axis);
  const auto [rest_of_from, rest_of_to] =
      std::mismatch(from.begin(), from.begin() + common, to.begin());
  const Dim runs = NumElements(Shape(rest_of_from, from.begin() + shard.axis)) * shard.sections;
  const auto sections = runs.DivideExactly(NumElements(Shape(rest_of_to, to.begin() + axis)));
  if (!sections) return std::nullopt;
  const Dim unit = shard.unit * ElementsAfter(from, shard.axis);
  const Dim inner = ElementsAfter(to, axis);
  if (const auto whole = unit.DivideExactly(inner))
    return Shard{axis, shard.units, *whole, *sections, shard.ranks};
  // Several units make one index, as features make a head.
  const auto each = (unit * shard.OwnUnits().count).DivideExactly(inner);
  if (!shard.IsEven() || !each || !each->is_constant()) return std::nullopt;
  return Shard{axis, each->value() * shard.ranks.size(), 1, *sections, shard.ranks};
}

// A rank's [..., 1, width] may be one of several heads, or a part of one wider row. True for heads:
// if that length was given as -1, if the weight was cut into as many heads as there are ranks, or
// if the shape is attention's.
bool IsOneHead(ShardedCall& call, int head_axis) {
  const Shape& from = call.input(0).shape();
  const Shape& to = call.attrs().Dims("shape");
  const Shard& shard = call.shard();
  if (head_axis < std::max(0, shard.axis - 1) ||
      std::equal(from.begin(), from.begin() + shard.axis, to.begin(), to.begin() + head_axis + 1) ||
      (to[head_axis] != 1 && to[head_axis] != shard.sections))
    return false;
  const int64_t open_axis = call.attrs().Int("open_axis");
  return open_axis == head_axis || shard.units == shard.ranks.size() ||
         (open_axis != head_axis + 1 && head_axis == 2 && to.size() == 4);
}

// True for {..., count of all heads, -1}, which gives a rank as many heads, but narrower ones.
bool SplitsHeads(ShardedCall& call, const Shard& result) {
  const Shape& to = call.attrs().Dims("shape");
  const int64_t open_axis = call.attrs().Int("open_axis");
  return open_axis > result.axis && open_axis < std::ssize(to) && call.shard().unit != 1 &&
         result.unit != 1 && to[result.axis] != call.input(0).dim(call.shard().axis);
}

// True for {-1, whole width}, which fills each of a rank's rows with its parts of several rows.
bool JoinsRows(ShardedCall& call, const Shard& result) {
  return call.attrs().Int("open_axis") < result.axis &&
         result.sections == call.shard().sections * result.ranks.size();
}

}  // namespace

Tensors PlaceReshape(ShardedCall& call) {
  call.Align(0, call.shard());
  if (call.attrs().Find("sharded_axis") != nullptr)
    return call.Run({call.shard().At(static_cast<int>(call.attrs().Int("sharded_axis")))});
  const Shape& to = call.attrs().Dims("shape");
  const auto along = std::bind_front(ShardAlong, call.input(0).shape(), call.shard(), to);
  for (int axis = static_cast<int>(to.size()) - 1; axis >= 0; --axis) {
    const std::optional<Shard> innermost = along(axis);
    if (!innermost) continue;
    const Shard result =
        IsOneHead(call, axis - 1) ? along(axis - 1).value_or(*innermost) : *innermost;
    if (SplitsHeads(call, result))
      call.Refuse(
          "this would cut each head apart; give the width of a head, and -1 for their count");
    if (JoinsRows(call, result))
      call.Refuse("a rank has only a part of that length; take the length from the tensor's shape");
    return call.Run({result});
  }
  call.Refuse("no axis of the new shape separates the ranks' parts");
}

Tensor ReshapeKeeping(const Tensor& x, const Shape& shape, int sharded_axis) {
  if (FindShard(x) == nullptr) return Reshape(x, shape);
  return Apply(FindOp("reshape"), {x}, {{"shape", shape}, {"sharded_axis", sharded_axis}});
}

}  // namespace lockstep
