// Gradients of norms, softmax, dropout, rotary positions and cross-entropy.
#include "ops/autodiff/rule.h"
#include "ops/core/infer.h"

namespace lockstep {
namespace {

// The inputs are the gradient, x and the rows' statistics.
void CheckNormGrad(const Operands& in) {
  RequireFloat(in[1]);
  RequireType("the gradient", in[0], in[1]);
  RequireType("the statistics", in[2], {DType::kF32, Rows(in[1], {2})});
}

const OpDef& kNormInputGrad = DefineOp({
    .name = "norm_input_grad",
    .inputs = 4,
    .overwritable = Inputs(0),
    .converts = true,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      CheckNormGrad(in);
      RequireFloats("the weight", in[3], {Width(in[1])});
      if (in.size() > 4) RequireType("the addend", in[4], in[1]);
      return {in[1]};
    },
    .kernel =
        [](const Call& c) {
          c.backend.norm_input_grad(c.in[0], c.in[1], c.in[3], c.in[2], c.attrs.Flag("centered"),
                                    c.in.size() > 4 ? c.in[4] : kernels::Array(), c.out[0]);
        },
});

// It adds its last input to the gradient. Only the pass `fuse` makes it.
[[maybe_unused]] const OpDef& kNormInputGradAdd =
    DefineVariant(kNormInputGrad, "norm_input_grad_add", 1);

const OpDef& kNormWeightGrad = DefineOp({
    .name = "norm_weight_grad",
    .inputs = 3,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      CheckNormGrad(in);
      return {{DType::kF32, {Width(in[1])}}};
    },
    .kernel =
        [](const Call& c) { c.backend.norm_weight_grad(c.in[0], c.in[1], c.in[2], c.out[0]); },
});

const OpDef& kCrossEntropyGrad = DefineOp({
    .name = "cross_entropy_grad",
    .inputs = 4,
    .overwritable = Inputs(1),
    .infer = [](const Operands& in, const Attrs&) -> Types {
      RequireFloat(in[1]);
      RequireType("the gradient", in[0], {DType::kF32, Rows(in[1])});
      RequireType("the labels", in[2], {DType::kI64, Rows(in[1])});
      RequireType("the sums", in[3], {DType::kF32, Rows(in[1], {2})});
      return {in[1]};
    },
    .kernel =
        [](const Call& c) {
          c.backend.cross_entropy_grad(c.in[0], c.in[1], c.in[2], c.in[3], c.out[0]);
        },
});

Tensors NormGradients(const Backprop& b) {
  Tensors gradients(3);
  if (b.needs(1)) gradients[1] = Apply(kNormWeightGrad, {b.dy(), b.input(0), b.output(1)});
  if (b.needs(2)) gradients[2] = SumTo(b.dy(), b.input_type(2).shape);
  // Last, so that it can take the memory of `dy`.
  if (b.needs(0)) {
    gradients[0] = Apply(kNormInputGrad, {b.dy(), b.input(0), b.output(1), b.input(1)},
                         {{"centered", b.attrs.Int("centered")}});
  }

  return gradients;
}

Tensors SoftmaxGradients(const Backprop& b) {
  const Tensor y = Cast(b.output(), DType::kF32);
  const Tensor dy = Cast(b.dy(), DType::kF32);
  if (b.attrs.Flag("log")) {
    const Tensor total = Sum(dy, {-1}, true);
    return {dy - Exp(y) * total};
  }
  return {y * (dy - Sum(dy * y, {-1}, true))};
}

Tensors RotaryGradients(const Backprop& b) {
  Require(!b.needs(1) && !b.needs(2), "rotary angles take no gradient");
  Attrs attrs = b.attrs;
  attrs.Set("reversed", !b.attrs.Flag("reversed"));
  return ApplyAll(FindOp("rotary"), {b.dy(), b.input(1), b.input(2)}, attrs);
}

const bool kRowRules = DefineGradients({
    {"norm", {Inputs(0, 1) | Outputs(1), Inputs(0) | Outputs(1), 0}, NormGradients},
    {"softmax", {Outputs(0)}, SoftmaxGradients},
    {"dropout",
     {Inputs(1)},
     [](const Backprop& b) { return ApplyAll(FindOp("dropout"), {b.dy(), b.input(1)}, b.attrs); }},
    {"unpadded_dropout",
     {Inputs(1, 2)},
     [](const Backprop& b) {
       return ApplyAll(FindOp("unpadded_dropout"), {b.dy(), b.input(1), b.input(2)}, b.attrs);
     }},
    {"rotary", {Inputs(1, 2)}, RotaryGradients},
    {"cross_entropy",
     {Inputs(0, 1) | Outputs(1)},
     [](const Backprop& b) {
       return ApplyAll(kCrossEntropyGrad, {b.dy(), b.input(0), b.input(1), b.output(1)});
     }},
});

}  // namespace
}  // namespace lockstep
