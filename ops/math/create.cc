// Ops that make, convert or overwrite tensors.
#include <cmath>

#include "ops/core/infer.h"
#include "ops/core/storage.h"
#include "ops/ops.h"
#include "ops/placement/sharded_call.h"

namespace lockstep {
namespace {

const OpDef& kFull = DefineOp({
    .name = "full",
    .infer = [](const Operands&, const Attrs& attrs) -> Types {
      const DType dtype = DTypeAttr(attrs);
      const double value = attrs.Float("value");
      Require(IsFloat(dtype) || value == std::trunc(value), dtype, " cannot hold ", value,
              "; Cast to a float first");
      return {{dtype, attrs.Dims("shape")}};
    },
    .kernel = [](const Call& c) { c.backend.fill(c.attrs.Float("value"), c.out[0]); },
});

const OpDef& kArange = DefineOp({
    .name = "arange",
    .infer = [](const Operands&, const Attrs& attrs) -> Types {
      return {{DType::kI64, {attrs.Length("length")}}};
    },
    .kernel = [](const Call& c) { c.backend.iota(c.out[0]); },
});

const OpDef& kLength = DefineOp({
    .name = "length",
    .infer = [](const Operands&, const Attrs& attrs) -> Types {
      attrs.Length("length");
      return {{DTypeAttr(attrs), {}}};
    },
    .kernel =
        [](const Call& c) {
          c.backend.fill(static_cast<double>(c.attrs.Length("length").value()), c.out[0]);
        },
});

const OpDef& kCast = DefineOp({
    .name = "cast",
    .inputs = 1,
    .amp = AmpClass::kKeepWeights,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      return {{DTypeAttr(attrs), in[0].shape}};
    },
    .placement = PlaceElementwise,
    .kernel = [](const Call& c) { c.backend.cast(c.in[0], c.out[0]); },
});

// A target with no placement, such as an average of a sharded weight, takes that of the value.
Tensors PlaceAssign(ShardedCall& call) {
  const Tensor target = call.input(0);
  if (call.lead() == 1 && (target.impl().is_parameter || target.shape() != call.input(1).shape()))
    call.Refuse("the target is replicated");
  PlaceAlongOneAxis(call);
  target.impl().placements[call.shard().ranks.axis()] = call.shard();
  return {};
}

const OpDef& kAssign = DefineOp({
    .name = "assign",
    .inputs = 2,
    .writes = Inputs(0),
    .amp = AmpClass::kKeep,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      RequireType("the value", in[1], in[0]);
      return {};
    },
    .placement = PlaceAssign,
    .kernel = [](const Call& c) { c.backend.cast(c.in[1], c.in[0]); },
});

}  // namespace

Tensor Full(const Shape& shape, double value, DType dtype) {
  return Apply(kFull, {}, {{"shape", shape}, {"value", value}, DTypeEntry(dtype)});
}

Tensor Arange(const Dim& length) { return Apply(kArange, {}, {{"length", Shape{length}}}); }

Tensor LengthAsTensor(const Dim& length, DType dtype) {
  return Apply(kLength, {}, {{"length", Shape{length}}, DTypeEntry(dtype)});
}

Tensor Cast(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : Apply(kCast, {x}, {DTypeEntry(dtype)});
}

void Assign(const Tensor& target, const Tensor& value) { ApplyAll(kAssign, {target, value}); }

}  // namespace lockstep
