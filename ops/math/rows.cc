// Ops on each row of the last axis: norms, softmax and dropout.
#include "ops/core/infer.h"
#include "ops/core/storage.h"
#include "ops/ops.h"
#include "ops/placement/redistribute.h"
#include "ops/placement/sharded_call.h"

namespace lockstep {
namespace {

// The second output is what the gradient needs of each row.
const OpDef& kNorm = DefineOp({
    .name = "norm",
    .inputs = 3,
    .optional = Inputs(2),
    .amp = AmpClass::kKeepWeights,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      RequireFloat(in[0]);
      RequireFloats("the weight", in[1], {Width(in[0])});
      if (in.has(2)) RequireFloats("the bias", in[2], in[1].shape);
      return {in[0], {DType::kF32, Rows(in[0], {2})}};
    },
    .placement = PlaceRows,
    .kernel =
        [](const Call& c) {
          c.backend.norm(c.in[0], c.in[1], c.in[2], static_cast<float>(c.attrs.Float("epsilon")),
                         c.attrs.Flag("centered"), c.out[0], c.out[1]);
        },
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
  const Tensor whole = PadShard(call.input(0), shard);
  const Tensor part = TakeShard(Apply(call.op(), {whole, call.input(1)}, call.attrs()), shard);
  part.impl().placements = call.input(0).impl().placements;
  return {part};
}

const OpDef& kDropout = DefineOp({
    .name = "dropout",
    .inputs = 2,
    .defaults = DropoutDefaults(),
    .overwritable = Inputs(0),
    .draws_dropout = true,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      RequireFloat(in[0]);
      CheckDropout(in, 1, attrs);
      return {in[0]};
    },
    .placement = PlaceDropout,
    .kernel =
        [](const Call& c) {
          c.backend.dropout(c.in[0], DropoutMaskOf(c.in[1], c.attrs), c.out[0]);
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
  Attrs attrs;
  const Tensor step_key = DrawDropout(rate, attrs);
  return Apply(kDropout, {x, step_key}, attrs);
}

}  // namespace lockstep
