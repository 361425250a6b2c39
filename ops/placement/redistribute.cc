#include "ops/placement/redistribute.h"

#include "distributed/buckets.h"
#include "distributed/ordered_sums.h"
#include "ops/core/infer.h"
#include "ops/core/runtime.h"
#include "ops/core/storage.h"
#include "ops/ops.h"
#include "ops/state/collectives.h"

namespace lockstep {
namespace {

Types SameNumbers(const Operands& in, const Attrs& /*attrs*/) {
  if (in[0].dtype != DType::kI64) RequireFloat(in[0]);
  return {in[0]};
}

const OpDef& kCopyToTensorRanks = DefineOp({
    .name = "copy_to_tensor_ranks",
    .inputs = 1,
    .amp = AmpClass::kKeepWeights,
    .infer = SameNumbers,
});

// With the attribute "run", which only the pass `scatter_sums` sets, it gives this rank's piece of
// the sum, in that shape.
const OpDef& kSumOverTensorRanks = DefineOp({
    .name = "sum_over_tensor_ranks",
    .inputs = 1,
    .amp = AmpClass::kKeepWeights,
    .infer =
        [](const Operands& in, const Attrs& attrs) {
          Types types = SameNumbers(in, attrs);
          if (attrs.Find("run")) types[0].shape = attrs.Dims("run");
          return types;
        },
    .kernel =
        [](const Call& c) {
          const auto sum = c.attrs.Find("run") ? distributed::SumOwnPieceOverTensorRanks
                                               : distributed::SumOverTensorRanks;
          sum(distributed::SpanOf(c.in[0]), distributed::SpanOf(c.out[0]), c.attrs.String("name"),
              c.attrs.Find("flushes") ? distributed::Subnormals::kFlushed
                                      : distributed::Subnormals::kKept);
        },
    .sends =
        [](const Call& c) {
          return (c.attrs.Find("run") ? 1 : 2) *
                 BytesForOthers(static_cast<double>(distributed::SpanOf(c.in[0]).bytes()),
                                distributed::Axis::kTensor);
        },
    .stages = [](const Call& c) { return 2 * distributed::SpanOf(c.in[0]).bytes(); },
});

// A whole value, seen as a matrix in which each rank has a run of columns.
struct ShardColumns {
  ShardColumns(const Shape& shape, const Shard& shard)
      : rows(ElementsBefore(shape, shard.axis) * shard.sections) {
    const Dim unit = shard.unit * ElementsAfter(shape, shard.axis);
    start = unit * shard.OwnUnits().start;
    end = unit * shard.OwnUnits().end();
    width = unit * shard.units;
  }

  Dim rows;
  Dim start;
  Dim end;
  Dim width;
};

Shape WithLength(Shape shape, int axis, const Dim& length) {
  shape[axis] = length;
  return shape;
}

}  // namespace

Tensor Replicate(const Tensor& x) {
  const Shard* shard = FindShard(x);
  if (shard == nullptr) return x;
  const LocalScope local;
  return SumOverTensorRanks(PadShard(x, *shard));
}

Tensor CopyToTensorRanks(const Tensor& x) {
  if (!Context().grad_enabled || !x.requires_grad()) return x;
  if (!x.impl().computed) return Apply(kCopyToTensorRanks, {x});
  // Ops that read one value share one copy, so that their gradients cross the ranks together.
  Tensor& copy = x.impl().tensor_parallel_copy;
  if (!copy.defined()) copy = Apply(kCopyToTensorRanks, {x});
  return copy;
}

Tensor SumOverTensorRanks(const Tensor& x) {
  return Apply(kSumOverTensorRanks, {x}, {{"name", Context().module}});
}

Tensor JoinSubtreesOfProduct(const Tensor& subtree, DType operands) {
  if (operands != DType::kBF16) return SumOverTensorRanks(subtree);
  return Apply(kSumOverTensorRanks, {subtree}, {{"name", Context().module}, {"flushes", 1}});
}

Tensor TakeShard(const Tensor& whole, const Shard& shard) {
  const ShardColumns columns(whole.shape(), shard);
  const Tensor matrix = Reshape(whole, {columns.rows, columns.width});
  return Reshape(Slice(matrix, 1, columns.start, columns.end),
                 WithLength(whole.shape(), shard.axis, shard.OwnLength()));
}

Tensor PadShard(const Tensor& part, const Shard& shard) {
  const ShardColumns columns(part.shape(), shard);
  const Tensor own = Reshape(part, {columns.rows, columns.end - columns.start});
  const Tensor before = Zeros({columns.rows, columns.start}, own.dtype());
  const Tensor after = Zeros({columns.rows, columns.width - columns.end}, own.dtype());
  return Reshape(Concat({before, own, after}, 1),
                 WithLength(part.shape(), shard.axis, shard.WholeLength()));
}

}  // namespace lockstep
