// Ops that rearrange elements.
//
// None is skipped when it would change nothing. A named length may or may not turn out to be 1, and
// both modes must build the same gradient graph.
#include <algorithm>
#include <numeric>

#include "ops/infer.h"
#include "ops/ops.h"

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
});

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
    .kernel =
        [](const Call& c) {
          CopyOut(c, kernels::BroadcastLayout(c.in[0].extents, c.out[0].extents), c.out[0]);
        },
});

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
    .kernel =
        [](const Call& c) {
          CopyOut(c, LayoutFrom(c.in[0], AxisOf(c), c.attrs.Length("start").value()), c.out[0]);
        },
});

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
  if (const auto rest = std::ranges::find(shape, Dim(-1)); rest != shape.end()) {
    // If it does not divide, the op reports that.
    *rest = NumElements(x.shape()).DivideExactly(NumElements(shape) * -1).value_or(-1);
  }
  return Apply(kReshape, {x}, {{"shape", std::move(shape)}});
}

Tensor Unsqueeze(const Tensor& x, int axis) {
  Require(axis >= -x.rank() - 1 && axis <= x.rank(), "unsqueeze(", x.type(), "): there is no axis ",
          axis);
  Shape shape = x.shape();
  shape.insert(shape.begin() + (axis < 0 ? axis + x.rank() + 1 : axis), 1);
  return Reshape(x, shape);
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
