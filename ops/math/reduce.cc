// Reductions. The ops reduce to a shape that broadcasts back to the input's.
#include <algorithm>

#include "ops/core/infer.h"
#include "ops/ops.h"
#include "ops/placement/reshape_rule.h"
#include "ops/placement/vocab_parallel.h"

namespace lockstep {
namespace {

using kernels::Reduction;

const Shape& ReducedShape(const Operands& in, const Attrs& attrs) {
  const Shape& shape = attrs.Dims("shape");
  Require(BroadcastShapes(in[0].shape, shape) == in[0].shape, "it does not reduce to that shape");
  return shape;
}

template <Reduction kKind>
void ReduceKernel(const Call& c) {
  c.backend.reduce(kKind, c.in[0], c.out[0].extents, c.out[0]);
}

// The attribute "over_ranks" says that the sharded axis is reduced. The shapes cannot tell, since a
// rank may have one index of it.
template <Reduction kKind>
Tensors PlaceReduction(ShardedCall& call) {
  if (!call.attrs().Flag("over_ranks")) return PlaceAlongOneAxis(call);
  if (kKind == Reduction::kSum) call.Align(0, call.shard());
  return call.Run({Partial()});
}

const OpDef& kSum = DefineOp({
    .name = "sum",
    .inputs = 1,
    .amp = AmpClass::kFull,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      const DType dtype = attrs.Find("dtype") ? DTypeAttr(attrs) : in[0].dtype;
      Require(IsFloat(in[0].dtype) ? IsFloat(dtype) : dtype == DType::kI64 && in[0].dtype == dtype,
              "it cannot sum ", in[0].dtype, " to ", dtype);
      return {{dtype, ReducedShape(in, attrs)}};
    },
    .placement = PlaceReduction<Reduction::kSum>,
    .kernel = ReduceKernel<Reduction::kSum>,
});

const OpDef& kMax = DefineOp({
    .name = "max",
    .inputs = 1,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      RequireFloat(in[0]);
      return {{in[0].dtype, ReducedShape(in, attrs)}};
    },
    .placement = PlaceReduction<Reduction::kMax>,
    .kernel = ReduceKernel<Reduction::kMax>,
});

const OpDef& kArgMax = DefineOp({
    .name = "arg_max",
    .inputs = 1,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      RequireFloat(in[0]);
      Require(Width(in[0]) != 0, "the last axis is empty");
      return {{DType::kI64, Rows(in[0])}};
    },
    .placement = PlaceArgMax,
    .kernel = [](const Call& c) { c.backend.arg_max(c.in[0], c.out[0]); },
});

struct Reduced {
  std::vector<bool> chosen;
  Shape kept;     // With a 1 for each reduced axis.
  Shape dropped;  // Without those axes.
  Dim terms = 1;
};

Reduced ReduceAxes(const Tensor& x, const std::vector<int>& axes) {
  Reduced reduced{std::vector<bool>(x.rank(), axes.empty())};
  std::vector<bool>& chosen = reduced.chosen;
  for (const int axis : axes) chosen[&x.dim(axis) - x.shape().data()] = true;
  const Shape whole = WholeShape(x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    reduced.kept.push_back(chosen[axis] ? 1 : x.dim(axis));
    if (chosen[axis]) {
      reduced.terms = reduced.terms * whole[axis];
    } else {
      reduced.dropped.push_back(x.dim(axis));
    }
  }
  return reduced;
}

Tensor Reduce(const OpDef& op, const Tensor& x, const std::vector<int>& axes, bool keep_dims,
              Attrs attrs) {
  const Reduced reduced = ReduceAxes(x, axes);
  attrs.Set("shape", reduced.kept);
  const Shard* shard = FindShard(x);
  if (shard != nullptr) attrs.Set("over_ranks", reduced.chosen[shard->axis]);
  Tensor y = Apply(op, {x}, attrs);
  if (keep_dims) return y;
  const auto sharded = reduced.chosen.begin() + (shard != nullptr ? shard->axis : 0);
  return ReshapeKeeping(y, reduced.dropped,
                        static_cast<int>(std::count(reduced.chosen.begin(), sharded, false)));
}

}  // namespace

Tensor Sum(const Tensor& x, const std::vector<int>& axes, bool keep_dims) {
  if (x.dtype() == DType::kBool) return Sum(Cast(x, DType::kI64), axes, keep_dims);
  return Reduce(kSum, x, axes, keep_dims, {});
}

Tensor Mean(const Tensor& x, const std::vector<int>& axes, bool keep_dims) {
  const Tensor sum = Reduce(kSum, x, axes, keep_dims, {DTypeEntry(DType::kF32)});
  return Cast(sum / LengthAsTensor(ReduceAxes(x, axes).terms), x.dtype());
}

Tensor Max(const Tensor& x, const std::vector<int>& axes, bool keep_dims) {
  return Reduce(kMax, x, axes, keep_dims, {});
}

Tensor ArgMax(const Tensor& x) { return Apply(kArgMax, {x}); }

}  // namespace lockstep
