// Ops on each row of the last axis: norms, softmax and dropout.
#include "ops/divided.h"
#include "ops/infer.h"
#include "ops/ops.h"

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
    .kernel = [](const Call& c) { c.backend.softmax(c.in[0], c.attrs.Flag("log"), c.out[0]); },
});

const OpDef& kDropout = DefineOp({
    .name = "dropout",
    .inputs = 2,
    .overwritable = Inputs(0),
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      RequireFloat(in[0]);
      CheckDropout(in, 1, attrs);
      return {in[0]};
    },
    .kernel =
        [](const Call& c) {
          c.backend.dropout(c.in[0], DropoutMaskOf(c.in[1], c.attrs), c.out[0]);
        },
});

Tensor OnWholeRows(const OpDef& op, const Tensors& inputs, const Attrs& attrs) {
  RefuseDivided(op.name, inputs[0]);
  return Apply(op, inputs, attrs);
}

}  // namespace

Tensor LayerNorm(const Tensor& x, const Tensor& weight, const Tensor& bias, double epsilon) {
  return OnWholeRows(kNorm, {x, weight, bias}, {{"epsilon", epsilon}, {"centered", 1}});
}

Tensor RmsNorm(const Tensor& x, const Tensor& weight, double epsilon) {
  return OnWholeRows(kNorm, {x, weight, {}}, {{"epsilon", epsilon}, {"centered", 0}});
}

Tensor Softmax(const Tensor& x) { return OnWholeRows(kSoftmax, {x}, {{"log", 0}}); }
Tensor LogSoftmax(const Tensor& x) { return OnWholeRows(kSoftmax, {x}, {{"log", 1}}); }

Tensor Dropout(const Tensor& x, double rate) {
  if (rate == 0) return x;
  Attrs attrs;
  const Tensor step_key = DrawDropout(rate, attrs);
  if (IsDivided(x)) attrs.Set("first", FirstFeature(x));
  return Apply(kDropout, {x, step_key}, attrs);
}

}  // namespace lockstep
