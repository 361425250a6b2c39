// Gradients of matrix products and attention.
#include "ops/autodiff/rule.h"
#include "ops/autodiff/token_sums.h"
#include "ops/core/infer.h"
#include "ops/math/attention.h"
#include "ops/placement/leaves.h"
#include "ops/placement/redistribute.h"

namespace lockstep {
namespace {

const OpDef& kAttentionGrad = DefineOp({
    .name = "attention_grad",
    .inputs = 9,
    .optional = kOptionalAttentionInputs,
    .defaults = DropoutDefaults(),
    .draws_dropout = true,
    .infer =
        [](const Operands& in, const Attrs& attrs) {
          const TensorType query = CheckAttention(in, attrs);
          RequireType("the gradient", in[6], query);
          RequireType("the output", in[7], query);
          RequireType("the statistics", in[8], AttentionStatsType(query));
          Types types = {in[0], in[1], in[2]};
          if (IsJoint(attrs)) types.resize(1);
          if (in.has(3)) types.push_back(BiasGradientType(in, attrs));
          return types;
        },
    .kernel =
        [](const Call& c) {
          const Projections grads = ProjectionsIn(c.out, c.attrs);
          c.backend.attention_grad(
              AttentionInputsOf(c, ProjectionsIn(c.in, c.attrs)), {c.in[7], c.in[8]}, c.in[6],
              {grads[0], grads[1], grads[2], c.in[3] ? c.out.back() : kernels::Array()});
        },
    .flops = [](const Call& c) { return 2 * AttentionFlops(c); },
});

const OpDef& kUnpaddedAttentionGrad = DefineVariant(kAttentionGrad, "unpadded_attention_grad", 2);

// In f32, since a weight may take it.
Tensor Product(const Tensor& a, bool transpose_a, const Tensor& b, bool transpose_b) {
  return Apply(
      FindOp("matmul"), {a, b},
      {{"transpose_a", transpose_a}, {"transpose_b", transpose_b}, DTypeEntry(DType::kF32)});
}

Tensor AsMatrix(const Tensor& x) { return Reshape(x, {NumElements(Rows(x.type())), x.dim(-1)}); }

// The gradient of a linear layer's input is the same op, with the weight turned.
Tensor InputGradient(const Backprop& b, const Tensor& dy) {
  Attrs turned = WithoutLeaves(b.attrs);
  turned.Set("out_in", !b.attrs.Flag("out_in"));
  if (const Attrs::Value* leaves = b.attrs.Find(kOutputLeaves)) turned.Set(kLeaves, *leaves);
  const OpDef& op = FindOp(b.node.name);
  if (b.attrs.Find(kRanksSumGradient) == nullptr) return Apply(op, {dy, b.input(1)}, turned);
  turned.Set("dtype", DTypeEntry(DType::kF32).second);
  return Cast(JoinSubtreesOfProduct(Apply(op, {dy, b.input(1)}, turned), dy.dtype()), dy.dtype());
}

Tensor BiasGradient(const Backprop& b, const Tensor& dy) {
  // The kernel sums a lone column in another order than several, which is what one process has.
  if (b.attrs.Find(kRanksSumGradient) != nullptr && dy.dim(-1) == 1)
    return Slice(SumTo(Concat({dy, dy}, -1), {2}), 0, 0, 1);
  return SumTo(dy, b.input_type(2).shape);
}

// The input's gradient and the weight's are separate ops, so a schedule can run them apart.
Tensors LinearGradients(const Backprop& b) {
  const bool out_in = b.attrs.Flag("out_in");
  const Tensor dy = Cast(b.dy(), b.input_type(0).dtype);  // A rank's term of a sum is in f32.
  Tensors gradients(3);
  if (b.needs(0)) gradients[0] = InputGradient(b, dy);
  if (b.needs(1)) {
    const Addend product{Addend::kProduct, {out_in ? dy : b.input(0), out_in ? b.input(0) : dy}};
    if (!b.add_directly(1, product)) gradients[1] = WholeOf(product);
  }
  if (b.needs(2)) gradients[2] = BiasGradient(b, dy);
  return gradients;
}

Tensors MatMulGradients(const Backprop& b) {
  const bool ta = b.attrs.Flag("transpose_a");
  const bool tb = b.attrs.Flag("transpose_b");
  const Tensor dy = Cast(b.dy(), b.input_type(0).dtype);
  Tensors gradients(2);
  if (b.needs(0)) {
    gradients[0] = ta ? Product(b.input(1), tb, dy, true) : Product(dy, false, b.input(1), !tb);
  }
  if (b.needs(1)) {
    gradients[1] = tb ? Product(dy, true, b.input(0), ta) : Product(b.input(0), !ta, dy, false);
  }
  return gradients;
}

Tensors AttentionGradients(const Backprop& b) {
  const bool unpadded = b.node.inputs.size() > 6;
  Tensors inputs = {b.input(0), b.input(1), b.input(2),  b.input(3), b.input(4),
                    b.input(5), b.dy(),     b.output(0), b.output(1)};
  if (unpadded) inputs.insert(inputs.end(), {b.input(6), b.input(7)});
  // Each leaf of the query heads gets a copy of a lone key head, and so a gradient of its own.
  constexpr int kHeadsAxis = 2;
  const int64_t leaves = b.attrs.Find(kKeyLeaves) ? b.attrs.Int(kKeyLeaves) : 0;
  for (size_t i = 1; i <= 2 && leaves > 1; ++i)
    inputs[i] = Concat(Tensors(leaves, inputs[i]), kHeadsAxis);
  Tensors gradients = ApplyAll(unpadded ? kUnpaddedAttentionGrad : kAttentionGrad, inputs, b.attrs);
  for (size_t i = 1; i <= 2 && leaves > 0; ++i) {
    TreeSum sum;
    for (const Tensor& leaf : Split(Cast(gradients[i], DType::kF32), kHeadsAxis, Shape(leaves, 1)))
      sum.Add(leaf);
    gradients[i] = b.attrs.Find(kRanksSumGradient) ? SumOverTensorRanks(sum.Total()) : sum.Total();
  }
  if (b.needs(3)) gradients[3] = SumTo(gradients[3], b.input_type(3).shape);
  return gradients;
}

const bool kProductRules = DefineGradients({
    {"linear", {Inputs(1), Inputs(0), 0}, LinearGradients},
    {"encoded_linear", {Inputs(1), 0}, LinearGradients},
    {"matmul", {Inputs(1), Inputs(0)}, MatMulGradients},
    {"attention", {Inputs(0, 1, 2, 3, 4, 5) | Outputs(0, 1)}, AttentionGradients},
    {"unpadded_attention", {Inputs(0, 1, 2, 3, 4, 5, 6, 7) | Outputs(0, 1)}, AttentionGradients},
});

}  // namespace

Tensor WholeOf(const Addend& product) {
  const Tensors& sides = product.operands;
  const int wide = MayBeAtMost(sides[1].dim(-1), sides[0].dim(-1)) ? 0 : 1;
  return SumOverTokens({{sides[wide]}, {sides[1 - wide]}, wide}, [&](const TokenSum& all) {
    const Tensor first = AsMatrix((wide == 0 ? all.by_feature : all.whole)[0]);
    return Product(first, true, AsMatrix((wide == 0 ? all.whole : all.by_feature)[0]), false);
  });
}

}  // namespace lockstep
