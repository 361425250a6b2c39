// Gradients of the ops that rearrange, pick or reduce elements.
#include "ops/autodiff/rule.h"
#include "ops/core/infer.h"

namespace lockstep {
namespace {

const OpDef& kGatherGrad = DefineOp({
    .name = "gather_grad",
    .inputs = 2,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      RequireFloat(in[0]);
      RequireType("the index", in[1], {DType::kI64, in[0].shape});
      TensorType result{DType::kF32, in[0].shape};
      result.shape[attrs.Axis(result.rank())] = attrs.Length("length");
      return {result};
    },
    .kernel =
        [](const Call& c) {
          const int axis = c.attrs.Axis(static_cast<int>(c.in[0].extents.size()));
          c.backend.gather_grad(c.in[0], c.in[1], axis, c.out[0]);
        },
});

const OpDef& kEmbeddingGrad = DefineOp({
    .name = "embedding_grad",
    .inputs = 2,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      RequireFloat(in[0]);
      RequireType("the ids", in[1], {DType::kI64, Rows(in[0])});
      return {{DType::kF32, {attrs.Length("length"), Width(in[0])}}};
    },
    .kernel = [](const Call& c) { c.backend.embedding_grad(c.in[0], c.in[1], c.out[0]); },
});

int AxisOf(const Backprop& b) { return b.attrs.Axis(b.input_type(0).rank()); }

Tensors PermuteGradients(const Backprop& b) {
  const Shape& axes = b.attrs.Dims("axes");
  std::vector<int> inverse(axes.size());
  for (int i = 0; i < axes.size(); ++i) inverse[axes[i].value()] = i;
  return {Permute(b.dy(), inverse)};
}

Tensors SliceGradients(const Backprop& b) {
  const int axis = AxisOf(b);
  const auto zeros = [&](const Dim& length) {
    Shape shape = b.input_type(0).shape;
    shape[axis] = length;
    return Zeros(shape, b.input_type(0).dtype);
  };
  return {Concat({zeros(b.attrs.Length("start")), b.dy(),
                  zeros(b.input_type(0).shape[axis] - b.attrs.Length("end"))},
                 axis)};
}

Tensors SplitGradients(const Backprop& b) {
  Tensors parts;
  for (int i = 0; i < b.gradients.size(); ++i) parts.push_back(b.dy(i));
  return {Concat(parts, AxisOf(b))};
}

Tensors ConcatGradients(const Backprop& b) {
  Shape lengths;
  for (const TensorType& part : b.node.input_types) lengths.push_back(part.shape[AxisOf(b)]);
  return Split(b.dy(), AxisOf(b), lengths);
}

// Equal maxima share the gradient.
Tensors MaxGradients(const Backprop& b) {
  const Tensor chosen = Cast(Equal(b.input(0), b.output()), DType::kF32);
  return {chosen * (Cast(b.dy(), DType::kF32) / SumTo(chosen, b.output().shape()))};
}

Tensors PickGradients(const OpDef& op, const Backprop& b, int axis) {
  return ApplyAll(op, {b.dy(), b.input(1)},
                  {{"axis", axis}, {"length", Shape{b.input_type(0).shape[axis]}}});
}

Tensors EmbeddingGradients(const Backprop& b) {
  if (b.add_directly(0, {Addend::kRows, {b.dy(), b.input(1)}})) return {};
  return PickGradients(kEmbeddingGrad, b, 0);
}

const bool kShapeRules = DefineGradients({
    // The walk gives a gradient its input's shape.
    {"reshape", {}, [](const Backprop& b) -> Tensors { return {b.dy()}; }, /*forwards=*/true},
    {"permute", {}, PermuteGradients},
    {"broadcast",
     {},
     [](const Backprop& b) -> Tensors { return {SumTo(b.dy(), b.input_type(0).shape)}; }},
    {"slice", {}, SliceGradients},
    {"split", {}, SplitGradients},
    {"concat", {}, ConcatGradients},
    {"gather",
     {Inputs(1)},
     [](const Backprop& b) { return PickGradients(kGatherGrad, b, AxisOf(b)); }},
    {"embedding", {Inputs(1)}, EmbeddingGradients},
    {"sum",
     {},
     [](const Backprop& b) -> Tensors { return {BroadcastTo(b.dy(), b.input_type(0).shape)}; }},
    {"max", {Inputs(0) | Outputs(0)}, MaxGradients},
});

}  // namespace
}  // namespace lockstep
