#include "ops/math/fused.h"

#include <algorithm>

#include "ops/core/infer.h"
#include "ops/core/runtime.h"
#include "ops/ops.h"
#include "ops/placement/sharded_call.h"

namespace lockstep {
namespace {

struct Gate {
  std::string_view name;  // Of the activation's own op.
  Tensor (*function)(const Tensor&);
  kernels::Unary kind;
};

constexpr Gate kGates[] = {{"relu", Relu, kernels::Unary::kRelu},
                           {"gelu", Gelu, kernels::Unary::kGelu},
                           {"gelu_tanh", GeluTanh, kernels::Unary::kGeluTanh},
                           {"silu", Silu, kernels::Unary::kSilu}};

const OpDef& kGated = DefineOp({
    .name = "gated",
    .inputs = 2,
    .overwritable = Inputs(0, 1),
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      GateActivation(attrs);
      RequireFloat(in[0]);
      RequireType("the gated input", in[1], in[0]);
      return {in[0]};
    },
    .placement = PlaceAlongOneAxis,
    .kernel =
        [](const Call& c) { c.backend.gated(GateActivation(c.attrs), c.in[0], c.in[1], c.out[0]); },
});

const OpDef& kRotary = DefineOp({
    .name = "rotary",
    .inputs = 3,
    .overwritable = Inputs(0),
    .amp = AmpClass::kKeepWeights,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      RequireFloat(in[0]);
      Require(in[0].rank() == 4 && Width(in[0]).value() % 2 == 0,
              "it takes [batch, length, heads, width], with an even width");
      const TensorType angles{DType::kF32, {in[0].shape[1], Width(in[0]).value() / 2}};
      RequireType("the cosines", in[1], angles);
      RequireType("the sines", in[2], angles);
      return {in[0]};
    },
    .placement = PlaceRows,
    .kernel =
        [](const Call& c) {
          c.backend.rotary(
              c.in[0], {c.in[1], c.in[2], c.attrs.Flag("interleaved"), c.attrs.Flag("reversed")},
              c.out[0]);
        },
});

bool IsOnCastList(std::string_view op) {
  return Context().autocast && Context().autocast->Lists(FindOp(op));
}

}  // namespace

kernels::Unary GateActivation(const Attrs& attrs) {
  const Gate* gate = std::ranges::find(kGates, attrs.String("activation"), &Gate::name);
  Require(gate != std::end(kGates), "'", attrs.String("activation"), "' is no gate's activation");
  return gate->kind;
}

std::string_view GateName(Tensor (*activation)(const Tensor&)) {
  const Gate* gate = std::ranges::find(kGates, activation, &Gate::function);
  Require(gate != std::end(kGates), "an expert's activation must be silu, gelu or relu");
  return gate->name;
}

Tensor Gated(Tensor (*activation)(const Tensor&), const Tensor& gate, const Tensor& x) {
  const Gate* known = std::ranges::find(kGates, activation, &Gate::function);
  if (known == std::end(kGates) || IsOnCastList(known->name) || IsOnCastList("multiply"))
    return activation(gate) * x;
  return Apply(kGated, {gate, x}, {{"activation", std::string(known->name)}});
}

Tensor Rotate(const Tensor& x, const Tensor& cos, const Tensor& sin, bool interleaved) {
  return Apply(kRotary, {x, Cast(cos, DType::kF32), Cast(sin, DType::kF32)},
               {{"interleaved", interleaved}, {"reversed", 0}});
}

}  // namespace lockstep
