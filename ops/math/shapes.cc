// Ops that rearrange elements.
//
// None is skipped when it would change nothing. A named length may or may not turn out to be 1, and
// both modes must build the same gradient graph.
#include <algorithm>
#include <numeric>

#include "ops/core/infer.h"
#include "ops/ops.h"
#include "ops/placement/reshape_rule.h"

namespace lockstep {
namespace {

using kernels::Array;
using kernels::DenseLayout;
using kernels::Layout;

// The part of `whole` that begins at `start` on `axis`.
Layout LayoutFrom(const Array& whole, int axis, int64_t start) {
  Layout layout = DenseLayout(whole.extents);
  layout.offset = start * layout.strides[axis];
  return layout;
}

int AxisOf(const Call& c) { return c.attrs.Axis(static_cast<int>(c.in[0].extents.size())); }

void CopyOut(const Call& c, const Layout& from, const Array& y) {
  c.backend.copy(y.extents, c.in[0], from, y, DenseLayout(y.extents));
}

const OpDef& kReshape = DefineOp({
    .name = "reshape",
    .inputs = 1,
    .amp = AmpClass::kKeep,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      const TensorType result{in[0].dtype, attrs.Dims("shape")};
      Require(NumElements(result.shape) == NumElements(in[0].shape), "its elements do not make ",
              result);
      return {result};
    },
    .placement = PlaceReshape,
});

Tensors PlacePermute(ShardedCall& call) {
  const Shape& axes = call.attrs().Dims("axes");
  const auto moved = std::ranges::find(axes, Dim(call.shard().axis));
  call.Align(0, call.shard());
  return call.Run({call.shard().At(static_cast<int>(moved - axes.begin()))});
}

const OpDef& kPermute = DefineOp({
    .name = "permute",
    .inputs = 1,
    .amp = AmpClass::kKeep,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      Extents all(in[0].rank());
      std::iota(all.begin(), all.end(), 0);
      const Shape& axes = attrs.Dims("axes");
      if (!std::ranges::is_permutation(axes, ToShape(all))) {
        Fail(ToString(axes), " does not name each axis once");
      }
      Shape shape;
      for (const Dim& axis : axes) shape.push_back(in[0].shape[axis.value()]);
      return {{in[0].dtype, shape}};
    },
    .placement = PlacePermute,
    .kernel =
        [](const Call& c) {
          const Layout dense = DenseLayout(c.in[0].extents);
          Layout from;
          for (const Dim& axis : c.attrs.Dims("axes")) {
            from.strides.push_back(dense.strides[axis.value()]);
          }
          CopyOut(c, from, c.out[0]);
        },
});

// The shape may give the sharded axis its whole length, or that of this rank's part.
Tensors PlaceBroadcast(ShardedCall& call) {
  const Shard& shard = call.shard();
  Shape shape = call.attrs().Dims("shape");
  const int axis = shard.axis + static_cast<int>(shape.size()) - call.input(0).rank();
  if (axis >= 0 && shape[axis] == shard.WholeLength()) shape[axis] = shard.OwnLength();
  call.attrs().Set("shape", shape);
  call.Align(0, shard);
  return call.Run({shard.At(axis)});
}

const OpDef& kBroadcast = DefineOp({
    .name = "broadcast",
    .inputs = 1,
    .amp = AmpClass::kKeep,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      const TensorType result{in[0].dtype, attrs.Dims("shape")};
      Require(BroadcastShapes(in[0].shape, result.shape) == result.shape,
              "it does not broadcast to ", result);
      return {result};
    },
    .placement = PlaceBroadcast,
    .kernel =
        [](const Call& c) {
          CopyOut(c, kernels::BroadcastLayout(c.in[0].extents, c.out[0].extents), c.out[0]);
        },
});

bool ActsOnShardedAxis(ShardedCall& call) {
  return call.attrs().Axis(call.input(0).rank()) == call.shard().axis;
}

// The placement of a piece of the sharded axis, such as the query of a joint projection.
Shard SectionsOf(ShardedCall& call, const Dim& start, const Dim& length) {
  Shard piece = call.shard();
  const Dim section = piece.unit * piece.OwnUnits().count;
  const std::optional<Dim> sections = length.DivideExactly(section);
  if (!sections || !start.DivideExactly(section) || *sections == piece.sections)
    call.Refuse("that axis can be cut only between the sections that its weight's Cut names");
  piece.sections = *sections;
  return piece;
}

Tensors PlaceSlice(ShardedCall& call) {
  if (!ActsOnShardedAxis(call)) return PlaceAlongOneAxis(call);
  const Dim& start = call.attrs().Length("start");
  call.Align(0, call.shard());
  return call.Run({SectionsOf(call, start, call.attrs().Length("end") - start)});
}

const OpDef& kSlice = DefineOp({
    .name = "slice",
    .inputs = 1,
    .amp = AmpClass::kKeep,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      TensorType result = in[0];
      Dim& length = result.shape[attrs.Axis(result.rank())];
      const Dim& start = attrs.Length("start");
      const Dim& end = attrs.Length("end");
      Require(MayBeAtMost(0, start) && MayBeAtMost(start, end) && MayBeAtMost(end, length),
              "the range ", start, " to ", end, " does not fit a length of ", length);
      length = end - start;
      return {result};
    },
    .placement = PlaceSlice,
    .kernel =
        [](const Call& c) {
          CopyOut(c, LayoutFrom(c.in[0], AxisOf(c), c.attrs.Length("start").value()), c.out[0]);
        },
});

Tensors PlaceSplit(ShardedCall& call) {
  if (!ActsOnShardedAxis(call)) return PlaceAlongOneAxis(call);
  std::vector<ValuePlacement> pieces;
  for (const Dim& length : call.attrs().Dims("lengths"))
    pieces.emplace_back(SectionsOf(call, 0, length));
  call.Align(0, call.shard());
  return call.Run(pieces);
}

const OpDef& kSplit = DefineOp({
    .name = "split",
    .inputs = 1,
    .amp = AmpClass::kKeep,
    .infer =
        [](const Operands& in, const Attrs& attrs) {
          const int axis = attrs.Axis(in[0].rank());
          Types parts;
          Dim total;
          for (const Dim& length : attrs.Dims("lengths")) {
            parts.emplace_back(in[0]).shape[axis] = length;
            total = total + length;
          }
          Require(total == in[0].shape[axis], "the lengths add up to ", total, ", not ",
                  in[0].shape[axis]);
          return parts;
        },
    .placement = PlaceSplit,
    .kernel =
        [](const Call& c) {
          const int axis = AxisOf(c);
          int64_t start = 0;
          for (const Array& part : c.out) {
            CopyOut(c, LayoutFrom(c.in[0], axis, start), part);
            start += part.extents[axis];
          }
        },
});

// Along the sharded axis, the parts' sections follow each other.
Tensors PlaceConcat(ShardedCall& call) {
  if (!ActsOnShardedAxis(call)) return PlaceAlongOneAxis(call);
  Shard part = call.shard();
  Dim sections = 0;
  for (size_t i = 0; i < call.size(); ++i) {
    const Shard* own = FindShard(call.input(i));
    if (own == nullptr) call.Refuse("a replicated part cannot be joined to it along that axis");
    part.sections = own->sections;
    call.Align(i, part);
    sections = sections + own->sections;
  }
  part.sections = sections;
  return call.Run({part});
}

const OpDef& kConcat = DefineOp({
    .name = "concat",
    .inputs = OpDef::kVariadic,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      TensorType result = in[0];
      const int axis = attrs.Axis(result.rank());
      for (size_t i = 1; i < in.size(); ++i) {
        RequireSameDType(in[0], in[i]);
        Shape rest = in[i].shape;
        Require(rest.size() == result.shape.size(), "the ranks differ");
        result.shape[axis] = rest[axis] = result.shape[axis] + rest[axis];
        Require(rest == result.shape, "the lengths may differ only on axis ", axis);
      }
      return {result};
    },
    .placement = PlaceConcat,
    .kernel =
        [](const Call& c) {
          const int axis = AxisOf(c);
          int64_t start = 0;
          for (const Array& part : c.in) {
            c.backend.copy(part.extents, part, DenseLayout(part.extents), c.out[0],
                           LayoutFrom(c.out[0], axis, start));
            start += part.extents[axis];
          }
        },
});

}  // namespace

Tensor Reshape(const Tensor& x, Shape shape) {
  const auto rest = std::ranges::find(shape, Dim(-1));
  const int64_t open_axis = rest - shape.begin();
  if (rest != shape.end()) {
    // If it does not divide, the op reports that.
    *rest = NumElements(x.shape()).DivideExactly(NumElements(shape) * -1).value_or(-1);
  }
  Attrs attrs = {{"shape", std::move(shape)}};
  if (FindShard(x) != nullptr) attrs.Set("open_axis", open_axis);
  return Apply(kReshape, {x}, attrs);
}

Tensor Unsqueeze(const Tensor& x, int axis) {
  Require(axis >= -x.rank() - 1 && axis <= x.rank(), "unsqueeze(", x.type(), "): there is no axis ",
          axis);
  Shape shape = x.shape();
  if (axis < 0) axis += x.rank() + 1;
  shape.insert(shape.begin() + axis, 1);
  const int sharded = FindShard(x) != nullptr ? FindShard(x)->axis : 0;
  return ReshapeKeeping(x, shape, sharded < axis ? sharded : sharded + 1);
}

Tensor Permute(const Tensor& x, const std::vector<int>& axes) {
  Shape order;
  for (const int axis : axes) order.emplace_back(axis < 0 ? axis + x.rank() : axis);
  return Apply(kPermute, {x}, {{"axes", order}});
}

Tensor Transpose(const Tensor& x, int first, int second) {
  std::vector<int> axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  const auto entry = [&](int axis) -> int& { return axes[&x.dim(axis) - x.shape().data()]; };
  std::swap(entry(first), entry(second));
  return Permute(x, axes);
}

Tensor BroadcastTo(const Tensor& x, const Shape& shape) {
  return Apply(kBroadcast, {x}, {{"shape", shape}});
}

Tensor Slice(const Tensor& x, int axis, const Dim& start, const Dim& end) {
  const auto position = [&](const Dim& index) {
    return Shape{index.is_constant() && index.value() < 0 ? x.dim(axis) + index : index};
  };
  return Apply(kSlice, {x}, {{"axis", axis}, {"start", position(start)}, {"end", position(end)}});
}

Tensors Split(const Tensor& x, int axis, const Shape& lengths) {
  return ApplyAll(kSplit, {x}, {{"axis", axis}, {"lengths", lengths}});
}

Tensor Concat(const Tensors& parts, int axis) { return Apply(kConcat, parts, {{"axis", axis}}); }

}  // namespace lockstep
