// Ops on each row of the last axis: norms, softmax and dropout.
#include "ops/core/infer.h"
#include "ops/core/runtime.h"
#include "ops/core/storage.h"
#include "ops/ops.h"
#include "ops/placement/leaves.h"
#include "ops/placement/redistribute.h"
#include "ops/placement/sharded_call.h"
#include "ops/placement/token_runs.h"

namespace lockstep {
namespace {

// The weight is input `first`, and the bias the next.
kernels::NormInputs NormInputsOf(const Call& c, size_t first) {
  const bool given = c.in[first].data != nullptr;
  return {c.in[first], c.in[first + 1], given ? static_cast<float>(c.attrs.Float("epsilon")) : 0,
          given && c.attrs.Flag("centered")};
}

Tensors PlaceNorm(ShardedCall& call) {
  if (call.lead() == 0 && call.shard().axis == 2 && SumsByHead(call.input(0).type())) {
    NoteShardedHeads(call.shard(), call.attrs());
    call.KeepWhole(1);
    call.KeepWhole(2);
  }
  return PlaceRows(call);
}

// The second output is what the gradient needs of each row.
const OpDef& kNorm = DefineOp({
    .name = "norm",
    .inputs = 3,
    .optional = Inputs(2),
    .converts = true,
    .amp = AmpClass::kKeepWeights,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      RequireFloat(in[0]);
      RequireFloats("the weight", in[1], {Width(in[0])});
      if (in.has(2)) RequireFloats("the bias", in[2], in[1].shape);
      return {in[0], {DType::kF32, Rows(in[0], {2})}};
    },
    .placement = PlaceNorm,
    .kernel =
        [](const Call& c) { c.backend.norm(c.in[0], NormInputsOf(c, 1), c.out[0], c.out[1]); },
});

const OpDef& kSoftmax = DefineOp({
    .name = "softmax",
    .inputs = 1,
    .amp = AmpClass::kFull,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      RequireFloat(in[0]);
      Width(in[0]);
      return {in[0]};
    },
    .placement = PlaceRows,
    .kernel = [](const Call& c) { c.backend.softmax(c.in[0], c.attrs.Flag("log"), c.out[0]); },
});

// Each rank draws its part of the mask that one process would.
Tensors PlaceDropout(ShardedCall& call) {
  const Shard& shard = call.shard();
  call.Align(0, shard);
  if (call.ShardsLastAxis() && shard.sections == 1 && shard.unit.is_constant()) {
    call.attrs().Set("first", shard.OwnUnits().start * shard.unit.value());
    return call.Run({shard});
  }
  // The kernel can skip only columns, so here it draws the whole mask.
  Tensors whole = call.inputs();
  whole[0] = PadShard(whole[0], shard);
  const Tensor part = TakeShard(Apply(call.op(), whole, call.attrs()), shard);
  part.impl().placements = call.input(0).impl().placements;
  return {part};
}

const OpDef& kDropout = DefineOp({
    .name = "dropout",
    .inputs = 2,
    .defaults = DropoutDefaults(),
    .overwritable = Inputs(0),
    .draws_dropout = true,
    .converts = true,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      RequireFloat(in[0]);
      CheckDropout(in, 1, attrs);
      if (in.size() > 2) CheckRowStarts(in[2], in[0]);
      return {in[0]};
    },
    .placement = PlaceDropout,
    .kernel =
        [](const Call& c) {
          const kernels::Array starts = c.in.size() > 2 ? c.in[2] : kernels::Array();
          c.backend.dropout(c.in[0], DropoutMaskOf(c.in[1], c.attrs, starts), c.out[0]);
        },
});

const OpDef& kUnpaddedDropout = DefineVariant(kDropout, "unpadded_dropout", 1);

// residual_add(x, residual, step key, row starts, weight, bias) gives residual + dropout(x). With a
// weight, the outputs of that sum's norm follow, the first in "dtype". Only the pass `fuse` makes
// it.
[[maybe_unused]] const OpDef& kResidualAdd = DefineOp({
    .name = "residual_add",
    .inputs = 6,
    .optional = Inputs(2, 3, 4, 5),
    .defaults = DropoutDefaults(),
    .draws_dropout = true,
    .converts = true,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      RequireFloat(in[0]);
      RequireType("the residual", in[1], in[0]);
      CheckDropout(in, 2, attrs);
      if (in.has(3)) CheckRowStarts(in[3], in[0]);
      if (!in.has(4)) return {in[0]};
      const Types norm = kNorm.infer({{in.types[0], in.types[4], in.types[5]}}, attrs);
      const TensorType normed{DTypeAttr(attrs), in[0].shape};
      RequireFloat(normed);
      return {in[0], normed, norm[1]};
    },
    .kernel =
        [](const Call& c) {
          const kernels::Array none;
          const bool norms = c.out.size() > 1;
          c.backend.residual_add(c.in[0], DropoutMaskOf(c.in[2], c.attrs, c.in[3]), c.in[1],
                                 c.out[0], NormInputsOf(c, 4), norms ? c.out[1] : none,
                                 norms ? c.out[2] : none);
        },
});

}  // namespace

Tensor LayerNorm(const Tensor& x, const Tensor& weight, const Tensor& bias, double epsilon) {
  return Apply(kNorm, {x, weight, bias}, {{"epsilon", epsilon}, {"centered", 1}});
}

Tensor RmsNorm(const Tensor& x, const Tensor& weight, double epsilon) {
  return Apply(kNorm, {x, weight, {}}, {{"epsilon", epsilon}, {"centered", 0}});
}

Tensor Softmax(const Tensor& x) { return Apply(kSoftmax, {x}, {{"log", 0}}); }
Tensor LogSoftmax(const Tensor& x) { return Apply(kSoftmax, {x}, {{"log", 1}}); }

Tensor Dropout(const Tensor& x, double rate) {
  if (rate == 0) return x;
  const SharedRuns runs = Context().token_runs;
  Tensor starts = Context().row_starts;
  if (runs && !starts.defined()) {
    const TokenRunScope all_tokens(nullptr);
    return TakeRun(Dropout(GatherRuns(x, runs), rate), runs);
  }
  // The rows before this rank's run then start below zero.
  if (runs) starts = starts - LengthAsTensor(runs->First(), DType::kI64);
  Attrs attrs;
  const Tensor step_key = DrawDropout(rate, attrs);
  return starts.defined() ? Apply(kUnpaddedDropout, {x, step_key, starts}, attrs)
                          : Apply(kDropout, {x, step_key}, attrs);
}

}  // namespace lockstep
