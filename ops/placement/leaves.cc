#include "ops/placement/leaves.h"

#include <bit>
#include <numeric>

#include "core/memory/accelerator.h"
#include "ops/ops.h"
#include "ops/state/parameter.h"

namespace lockstep {

int64_t LeavesOfHeads(int64_t heads) { return std::gcd(heads, int64_t{kernels::Leaves::kMost}); }

bool RanksHoldSubtrees(int64_t leaves) {
  return !TargetsGpu() && leaves % distributed::Group(distributed::Axis::kTensor).size() == 0;
}

bool TensorDegreeKeepsBits(int64_t degree) {
  return degree == 1 || (degree > 1 && !TargetsGpu() && kernels::Leaves::kMost % degree == 0);
}

Extents OwnLeafEnds(const Tensor& weight, int axis) {
  if (!weight.defined()) return {};
  const WeightPlacement& placement = ParameterOf(weight).placement;
  const std::optional<AxisLeaves>& leaves = placement.leaves;
  if (!leaves || leaves->axis != axis || weight.rank() != 2 || TargetsGpu()) return {};
  int64_t first = 0;
  int64_t count = leaves->count;
  if (placement.division) {
    if (!RanksHoldSubtrees(count)) return {};
    const distributed::Group ranks(distributed::Axis::kTensor);
    count /= ranks.size();
    first = count * ranks.rank();
  }
  Extents ends;
  for (int64_t i = 1; i <= count; ++i)
    ends.push_back(leaves->Start(first + i) - leaves->Start(first));
  // A view of the weight may have another shape.
  return weight.dim(axis) == ends.back() * leaves->sections ? ends : Extents();
}

void TreeSum::Add(Tensor leaf) {
  for (int joins = std::countr_one(leaves_++); joins > 0; --joins) {
    leaf = waiting_.back() + leaf;
    waiting_.pop_back();
  }
  waiting_.push_back(std::move(leaf));
}

Attrs WithoutLeaves(const Attrs& from) {
  Attrs attrs;
  for (const auto& [name, value] : from.entries()) {
    if (name != kLeaves && name != kOutputLeaves && name != kRanksSumGradient && name != "dtype")
      attrs.Set(name, value);
  }
  return attrs;
}

kernels::Leaves LeavesIn(const Attrs& attrs, const Dim& summed) {
  kernels::Leaves leaves;
  if (attrs.Find(kLeaves) == nullptr) return leaves;
  const Shape& ends = attrs.Dims(kLeaves);
  Require(std::has_single_bit(ends.size()) && ends.size() <= leaves.ends.size(), "it cannot have ",
          ends.size(), " leaves");
  int64_t last = 0;
  for (const Dim& end : ends) {
    Require(end.value() > last, "no leaf may be empty");
    last = leaves.ends[leaves.count++] = end.value();
  }
  Require(summed.value() >= last && summed.value() % last == 0,
          "its leaves do not cover its inputs");
  return leaves;
}

kernels::MatMulSizes LinearSizes(const Call& call, size_t output) {
  return {.m = call.in[0].rows(),
          .n = call.out[output].columns(),
          .k = call.in[0].columns(),
          .transpose_b = call.attrs.Flag("out_in"),
          .leaves = LeavesIn(call.attrs, call.in[0].columns())};
}

bool SumsByHead(const TensorType& x) { return x.rank() == 4 && !TargetsGpu(); }

void NoteShardedHeads(const Shard& heads, Attrs& attrs) {
  attrs.Set("sharded_heads", Shape{heads.units, heads.unit, heads.sections});
}

std::optional<Shard> ShardedHeadsIn(const Attrs& attrs) {
  if (attrs.Find("sharded_heads") == nullptr) return std::nullopt;
  const Shape& parts = attrs.Dims("sharded_heads");
  return Shard{0, parts[0].value(), parts[1], parts[2]};
}

}  // namespace lockstep
