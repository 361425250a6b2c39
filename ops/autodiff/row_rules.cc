// Gradients of norms, softmax, dropout, rotary positions and cross-entropy.
#include "core/device.h"
#include "ops/autodiff/rule.h"
#include "ops/autodiff/token_sums.h"
#include "ops/core/infer.h"
#include "ops/math/linear_part.h"
#include "ops/placement/leaves.h"
#include "ops/placement/redistribute.h"
#include "ops/placement/token_runs.h"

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
    .infer = [](const Operands& in, const Attrs&) -> Types {
      CheckNormGrad(in);
      RequireFloats("the weight", in[3], {Width(in[1])});
      return {in[1]};
    },
    .kernel =
        [](const Call& c) {
          c.backend.norm_input_grad(c.in[0], c.in[1], c.in[3], c.in[2], c.attrs.Flag("centered"),
                                    {}, c.out[0]);
        },
});

// norm_grad(dy, x, statistics, weight, addend, step key, row starts) gives the gradient of x plus
// the addend. Each of three attributes adds an output: "weight" and "bias" their gradients, and
// "branch" the first output, cast to that dtype and dropped out. Only the pass `fuse` makes it.
[[maybe_unused]] const OpDef& kNormGrad = DefineOp({
    .name = "norm_grad",
    .inputs = 7,
    .optional = Inputs(4, 5, 6),
    .defaults = DropoutDefaults(),
    .overwritable = Inputs(0),
    .draws_dropout = true,
    .converts = true,
    .infer =
        [](const Operands& in, const Attrs& attrs) {
          Types types = kNormInputGrad.infer(in, attrs);
          if (in.has(4)) RequireType("the addend", in[4], in[1]);
          CheckDropout(in, 5, attrs);
          if (in.has(6)) CheckRowStarts(in[6], in[1]);
          for (const char* name : {"weight", "bias"}) {
            if (attrs.Find(name)) types.push_back({DType::kF32, {Width(in[1])}});
          }
          if (attrs.Find("branch")) types.push_back({DTypeAttr(attrs, "branch"), in[1].shape});
          RequireFloat(types.back());
          return types;
        },
    .kernel =
        [](const Call& c) {
          size_t next = 1;
          const auto output = [&](const char* name) {
            return c.attrs.Find(name) ? c.out[next++] : kernels::Array();
          };
          c.backend.norm_grad({c.in[0], c.in[1], c.in[3], c.in[2], c.attrs.Flag("centered"),
                               c.in[4], DropoutMaskOf(c.in[5], c.attrs, c.in[6])},
                              {c.out[0], output("weight"), output("bias"), output("branch")});
        },
});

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

// The same for each head of [batch, length, heads, width].
const OpDef& kHeadNormWeightGrad = DefineOp({
    .name = "head_norm_weight_grad",
    .inputs = 3,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      CheckNormGrad(in);
      Require(in[1].rank() == 4, "it takes four axes");
      return {{DType::kF32, {in[1].shape[2], Width(in[1])}}};
    },
    .kernel =
        [](const Call& c) {
          // A GPU runs it only in a program that was compiled for a CPU. The heads' sums are added
          // next, so there the first head's stands for all.
          const bool by_head = CurrentDevice() == Device::kCpu || c.out[0].size() == 0;
          if (!by_head) c.backend.fill(0, c.out[0]);
          c.backend.norm_weight_grad(c.in[0], c.in[1], c.in[2],
                                     by_head ? c.out[0] : PartOf(c.out[0], {0, 1}));
        },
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

// Adds up the rows of [this rank's heads, width], with those of the other ranks.
Tensor SumOfHeads(const Backprop& b, const Tensor& own) {
  const TokenRunScope no_tokens(nullptr);
  const std::optional<Shard> heads = ShardedHeadsIn(b.attrs);
  return SumTo(heads ? SumOverTensorRanks(PadShard(own, *heads)) : own, {own.dim(1)});
}

Tensors NormGradients(const Backprop& b) {
  const TensorType& x = b.input_type(0);
  const bool by_head = SumsByHead(x);
  Tensors gradients(3);
  if (b.needs(1)) {
    const TokenSum sum{{b.dy(), b.input(0)}, {b.output(1)}, by_head ? 1 : 0};
    gradients[1] = SumOverTokens(sum, [&](const TokenSum& all) {
      return Apply(by_head ? kHeadNormWeightGrad : kNormWeightGrad,
                   {all.by_feature[0], all.by_feature[1], all.whole[0]});
    });
  }
  if (b.needs(2))
    gradients[2] = SumTo(b.dy(), Shape(x.shape.end() - (by_head ? 2 : 1), x.shape.end()));
  for (Tensor& gradient : gradients) {
    if (by_head && gradient.defined()) gradient = SumOfHeads(b, gradient);
  }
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
