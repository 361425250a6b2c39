// Matrix products.
#include "core/memory/buffer.h"
#include "ops/core/infer.h"
#include "ops/core/runtime.h"
#include "ops/math/encoded.h"
#include "ops/math/linear_part.h"
#include "ops/ops.h"
#include "ops/placement/leaves.h"
#include "ops/placement/redistribute.h"
#include "ops/placement/sharded_call.h"

namespace lockstep {
namespace {

double LinearFlops(const Call& c) {
  return 2 * static_cast<double>(c.out[0].size() * c.in[0].columns());
}

// A linear layer whose weight the pass pack_weights has laid out. It may give only some of its
// outputs, as `linear_part` does.
const OpDef& kPackedLinear = DefineOp({
    .name = "packed_linear",
    .inputs = 3,
    .optional = Inputs(2),
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      constexpr int64_t kPanel = kernels::MatMulSizes::kPanel;
      const int64_t out = attrs.Int("features");
      Require(in[0].dtype == DType::kF32 && out > 0 && out <= INT32_MAX,
              "it takes f32, and gives some features");
      RequireType("the weight", in[1], {DType::kF32, {CeilDiv(out, kPanel), Width(in[0]), kPanel}});
      if (in.has(2)) RequireFloats("the bias", in[2], {out});
      const distributed::Range part = OutputsOf(attrs, out);
      Require(part.start % kPanel == 0, "its outputs must begin with a panel");
      LeavesIn(attrs, Width(in[0]));
      return {{DType::kF32, Rows(in[0], {part.count})}};
    },
    .kernel =
        [](const Call& c) {
          constexpr int64_t kPanel = kernels::MatMulSizes::kPanel;
          const distributed::Range part = OutputsOf(c.attrs, c.attrs.Int("features"));
          c.backend.matmul({.m = c.in[0].rows(),
                            .n = c.out[0].columns(),
                            .k = c.in[0].columns(),
                            .b_in_panels = true,
                            .leaves = LeavesIn(c.attrs, c.in[0].columns())},
                           c.in[0],
                           PartOf(c.in[1], {part.start / kPanel, CeilDiv(part.count, kPanel)}),
                           PartOf(c.in[2], part), c.out[0]);
        },
    .flops = LinearFlops,
});

// Each rank has some of the terms of every output, so the bias comes after the sum.
Tensor RowParallelLinear(ShardedCall& call) {
  const Tensor bias = call.Remove(2);
  if (call.attrs().Find(kLeaves) == nullptr) {
    const Tensor sum = call.Run({Partial()})[0];
    const LocalScope follow_placements(false);
    return bias.defined() ? Cast(sum + bias, sum.dtype()) : sum;
  }
  // As in one process, the sum is rounded once, at its end.
  Tensors in = {call.input(0), call.input(1), bias};
  if (Context().autocast) in = Context().autocast->CastInputs(call.op(), in);
  const ScopedValue no_casts(Context().autocast, nullptr);
  call.attrs().Set("dtype", DTypeEntry(DType::kF32).second);
  const Tensor sum =
      JoinSubtreesOfProduct(Apply(call.op(), {in[0], in[1]}, call.attrs()), in[0].dtype());
  return Cast(bias.defined() ? sum + Cast(in[2], DType::kF32) : sum, in[0].dtype());
}

Tensors PlaceLinear(ShardedCall& call) {
  const int last = call.input(0).rank() - 1;
  const int out = call.attrs().Flag("out_in") ? 0 : 1;
  if (FindShard(call.input(1)) == nullptr) call.attrs() = WithoutLeaves(call.attrs());
  if (call.lead() == 0 && !call.ShardsLastAxis()) return PlaceRows(call);
  // Column-parallel: each rank computes some of the outputs.
  if (call.lead() == 2 || (call.lead() == 1 && call.shard().axis == out)) {
    call.Align(1, out);
    call.Align(2, 0);
    if (call.attrs().Find(kOutputLeaves) != nullptr) {
      call.KeepWhole(0);
      call.attrs().Set(kRanksSumGradient, 1);
    }
    return call.Run({call.shard().At(last)});
  }
  call.Align(0, last);
  call.Align(1, 1 - out);
  if (FindShard(call.input(2)) != nullptr) call.Refuse("the op needs the whole of its bias");
  return {RowParallelLinear(call)};
}

const OpDef& kLinear = DefineOp({
    .name = "linear",
    .inputs = 3,
    .optional = Inputs(2),
    .packed_form = kPackedLinear.name,
    .amp = AmpClass::kLow,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      RequireFloat(in[0]);
      RequireSameDType(in[0], in[1]);
      Require(in[1].rank() == 2, "the weight must have two axes");
      const int out = attrs.Flag("out_in") ? 0 : 1;
      Require(Width(in[0]) == in[1].shape[1 - out], "the input has ", Width(in[0]),
              " features and the weight takes ", in[1].shape[1 - out]);
      if (in.has(2)) RequireFloats("the bias", in[2], {in[1].shape[out]});
      LeavesIn(attrs, Width(in[0]));
      const DType dtype = attrs.Find("dtype") ? DTypeAttr(attrs) : in[0].dtype;
      Require(IsFloat(dtype), "the result must be a float");
      return {{dtype, Rows(in[0], {in[1].shape[out]})}};
    },
    .placement = PlaceLinear,
    .on_encoded = LinearOnEncoded,
    .kernel =
        [](const Call& c) {
          c.backend.matmul(LinearSizes(c), c.in[0], c.in[1], c.in[2], c.out[0]);
        },
    .flops = LinearFlops,
});

// linears(x, weight, bias, weight, bias, weight, bias) is two or three linear layers on one input,
// which is then packed once. Only the pass `join_products` makes it.
[[maybe_unused]] const OpDef& kLinears = DefineOp({
    .name = "linears",
    .inputs = 7,
    .optional = Inputs(2, 4, 5, 6),
    .infer =
        [](const Operands& in, const Attrs& attrs) {
          Types types;
          for (size_t i = 1; i < in.size() && in.has(i); i += 2)
            types.push_back(kLinear.infer({{in.types[0], in.types[i], in.types[i + 1]}}, attrs)[0]);
          return types;
        },
    .kernel =
        [](const Call& c) {
          for (size_t i = 0; i < c.out.size(); ++i) {
            kernels::MatMulSizes sizes = LinearSizes(c, i);
            sizes.repeats_a = i > 0 && c.out[i - 1].size() > 0;
            c.backend.matmul(sizes, c.in[0], c.in[2 * i + 1], c.in[2 * i + 2], c.out[i]);
          }
        },
    .flops =
        [](const Call& c) {
          int64_t outputs = 0;
          for (const kernels::Array& y : c.out) outputs += y.size();
          return 2 * static_cast<double>(outputs * c.in[0].columns());
        },
});

// Only gradient rules transpose, and they compute on each rank's parts.
Tensors PlaceMatMul(ShardedCall& call) {
  const int rows = call.input(call.lead()).rank() - 2;
  if (call.shard().axis < rows) return PlaceAlongOneAxis(call);
  const bool is_summed = call.ShardsLastAxis() == (call.lead() == 0);
  if (!is_summed) {
    call.Align(call.lead(), call.shard());
    return call.Run({call.shard()});
  }
  call.Align(0, rows + 1);
  call.Align(1, rows);
  return call.Run({Partial()});
}

// The leading axes are equal.
const OpDef& kMatMul = DefineOp({
    .name = "matmul",
    .inputs = 2,
    .amp = AmpClass::kLow,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      RequireFloat(in[0]);
      RequireSameDType(in[0], in[1]);
      Require(in[0].rank() >= 2 && in[1].rank() >= 2, "each side needs at least two axes");
      Shape a = in[0].shape;
      Shape b = in[1].shape;
      if (attrs.Flag("transpose_a")) std::swap(a.end()[-1], a.end()[-2]);
      if (attrs.Flag("transpose_b")) std::swap(b.end()[-1], b.end()[-2]);
      Require(std::equal(a.begin(), a.end() - 2, b.begin(), b.end() - 2),
              "the leading axes differ");
      Require(a.back() == b.end()[-2], "the summed lengths ", a.back(), " and ", b.end()[-2],
              " differ");
      a.back() = b.back();
      const DType dtype = attrs.Find("dtype") ? DTypeAttr(attrs) : in[0].dtype;
      Require(IsFloat(dtype), "the result must be a float");
      return {{dtype, a}};
    },
    .placement = PlaceMatMul,
    .kernel =
        [](const Call& c) {
          const Extents& out = c.out[0].extents;
          const bool transpose_a = c.attrs.Flag("transpose_a");
          c.backend.matmul({.batch = NumElements(Extents(out.begin(), out.end() - 2)),
                            .m = out.end()[-2],
                            .n = out.back(),
                            .k = c.in[0].extents.end()[transpose_a ? -2 : -1],
                            .transpose_a = transpose_a,
                            .transpose_b = c.attrs.Flag("transpose_b")},
                           c.in[0], c.in[1], {}, c.out[0]);
        },
    .flops =
        [](const Call& c) {
          return 2 *
                 static_cast<double>(c.out[0].size() *
                                     c.in[0].extents.end()[c.attrs.Flag("transpose_a") ? -2 : -1]);
        },
});

}  // namespace

Tensor Linear(const Tensor& x, const Tensor& weight, const Tensor& bias, WeightLayout layout) {
  const int out = layout == WeightLayout::kOutIn ? 0 : 1;
  Attrs attrs = {{"out_in", out == 0}};
  for (const auto& [name, axis] : {std::pair(kLeaves, 1 - out), std::pair(kOutputLeaves, out)}) {
    if (const Extents ends = OwnLeafEnds(weight, axis); !ends.empty())
      attrs.Set(name, ToShape(ends));
  }
  return Apply(kLinear, {x, weight, bias}, attrs);
}

Tensor MatMul(const Tensor& a, const Tensor& b) {
  const Attrs plain = {{"transpose_a", 0}, {"transpose_b", 0}};
  if (a.rank() < 2 || b.rank() < 2 || a.rank() + b.rank() == 4)
    return Apply(kMatMul, {a, b}, plain);
  if (b.rank() == 2) return Linear(a, b, {}, WeightLayout::kInOut);
  const auto leading = [](const Tensor& x) {
    Shape shape = WholeShape(x);
    shape.resize(shape.size() - 2);
    return shape;
  };
  const Shape batch = WithContext(absl::StrCat("matmul(", a.type(), ", ", b.type(), ")"),
                                  [&] { return BroadcastShapes(leading(a), leading(b)); });
  const auto broadcast = [&](const Tensor& x) {
    Shape shape = batch;
    shape.insert(shape.end(), {x.dim(-2), x.dim(-1)});
    // Skipping this copy changes no bit: the product sends `x` one gradient either way.
    return leading(x) == batch ? x : BroadcastTo(x, shape);
  };
  return Apply(kMatMul, {broadcast(a), broadcast(b)}, plain);
}

}  // namespace lockstep
