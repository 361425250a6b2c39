// Gradients of elementwise ops.
#include "ops/autodiff/rule.h"
#include "ops/math/elementwise_defs.h"
#include "ops/math/fused.h"

namespace lockstep {
namespace {

using kernels::Binary;

const OpDef& kReluGrad = DefineBinary<Binary::kReluGrad>("relu_grad");
const OpDef& kGeluGrad = DefineBinary<Binary::kGeluGrad>("gelu_grad");
const OpDef& kGeluTanhGrad = DefineBinary<Binary::kGeluTanhGrad>("gelu_tanh_grad");
const OpDef& kSiluGrad = DefineBinary<Binary::kSiluGrad>("silu_grad");

// Of the gate, and of the gated input.
const OpDef& kGatedGrad = DefineOp({
    .name = "gated_grad",
    .inputs = 3,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      RequireType("the gradient", in[0],
                  FindOp("gated").infer({{in.types[1], in.types[2]}}, attrs)[0]);
      return {in[0], in[0]};
    },
    .kernel =
        [](const Call& c) {
          c.backend.gated_grad(GateActivation(c.attrs), c.in[0], c.in[1], c.in[2], c.out[0],
                               c.out[1]);
        },
});

// The gradient of input i of a broadcasting op, if it is needed.
template <typename Compute>
Tensor For(const Backprop& b, int i, const Compute& compute) {
  return b.needs(i) ? SumTo(compute(), b.input_type(i).shape) : Tensor();
}

// The side that wins takes the gradient, and a tie shares it.
template <Tensor (*kWins)(const Operand&, const Operand&)>
Tensors ExtremeGradients(const Backprop& b) {
  const auto share = [&](int i) {
    return For(b, i, [&] {
      const Tensor tie = Where(Equal(b.input(0), b.input(1)), b.dy() * 0.5, 0);
      return Where(kWins(b.input(i), b.input(1 - i)), b.dy(), tie);
    });
  };
  return {share(0), share(1)};
}

Tensors PowerGradients(const Backprop& b) {
  const Tensor& base = b.input(0);
  const Tensor& exponent = b.input(1);
  return {For(b, 0,
              [&] {
                return Where(Equal(exponent, 0), 0, b.dy() * exponent * Pow(base, exponent - 1));
              }),
          For(b, 1, [&] { return Where(Equal(base, 0), 0, b.dy() * b.output() * Log(base)); })};
}

Tensors DivideGradients(const Backprop& b) {
  Tensor scaled = b.dy() / b.input(1);
  return {For(b, 0, [&] { return scaled; }), For(b, 1, [&] { return -scaled * b.output(); })};
}

const std::vector<uint32_t> kInput = {Inputs(0)};
const std::vector<uint32_t> kOutput = {Outputs(0)};

const bool kElementwiseRules = DefineGradients({
    {"abs", kInput, [](const Backprop& b) -> Tensors { return {b.dy() * Sign(b.input(0))}; }},
    {"sign", {}, [](const Backprop& b) -> Tensors { return {b.dy() * 0}; }},
    {"exp", kOutput, [](const Backprop& b) -> Tensors { return {b.dy() * b.output()}; }},
    {"log", kInput, [](const Backprop& b) -> Tensors { return {b.dy() / b.input(0)}; }},
    {"sqrt", kOutput, [](const Backprop& b) -> Tensors { return {b.dy() / (b.output() * 2)}; }},
    {"sin", kInput, [](const Backprop& b) -> Tensors { return {b.dy() * Cos(b.input(0))}; }},
    {"cos", kInput, [](const Backprop& b) -> Tensors { return {-b.dy() * Sin(b.input(0))}; }},
    {"tanh", kOutput,
     [](const Backprop& b) -> Tensors { return {b.dy() * (1 - b.output() * b.output())}; }},
    {"sigmoid", kOutput,
     [](const Backprop& b) -> Tensors { return {b.dy() * b.output() * (1 - b.output())}; }},
    // The next layer keeps the output anyway, and its sign is the input's.
    {"relu", kOutput, [](const Backprop& b) { return ApplyAll(kReluGrad, {b.dy(), b.output()}); }},
    {"gelu", kInput, [](const Backprop& b) { return ApplyAll(kGeluGrad, {b.dy(), b.input(0)}); }},
    {"gelu_tanh", kInput,
     [](const Backprop& b) { return ApplyAll(kGeluTanhGrad, {b.dy(), b.input(0)}); }},
    {"silu", kInput, [](const Backprop& b) { return ApplyAll(kSiluGrad, {b.dy(), b.input(0)}); }},
    {"gated",
     {Inputs(0, 1)},
     [](const Backprop& b) {
       return ApplyAll(kGatedGrad, {b.dy(), b.input(0), b.input(1)}, b.attrs);
     }},
    {"add",
     {},
     [](const Backprop& b) -> Tensors {
       return {For(b, 0, [&] { return b.dy(); }), For(b, 1, [&] { return b.dy(); })};
     }},
    {"subtract",
     {},
     [](const Backprop& b) -> Tensors {
       return {For(b, 0, [&] { return b.dy(); }), For(b, 1, [&] { return -b.dy(); })};
     }},
    {"multiply",
     {Inputs(1), Inputs(0)},
     [](const Backprop& b) -> Tensors {
       return {For(b, 0, [&] { return b.dy() * b.input(1); }),
               For(b, 1, [&] { return b.dy() * b.input(0); })};
     }},
    {"divide", {Inputs(1), Inputs(1) | Outputs(0)}, DivideGradients},
    {"power", {Inputs(0, 1), Inputs(0, 1) | Outputs(0)}, PowerGradients},
    {"maximum", {Inputs(0, 1)}, ExtremeGradients<Greater>},
    {"minimum", {Inputs(0, 1)}, ExtremeGradients<Less>},
    {"where", kInput,
     [](const Backprop& b) -> Tensors {
       return {Tensor(), For(b, 1, [&] { return Where(b.input(0), b.dy(), 0); }),
               For(b, 2, [&] { return Where(b.input(0), 0, b.dy()); })};
     }},
    // The walk gives a gradient its input's dtype.
    {"cast", {}, [](const Backprop& b) -> Tensors { return {b.dy()}; }, /*forwards=*/true},
    {"cast_weight", {}, [](const Backprop& b) -> Tensors { return {b.dy()}; }, /*forwards=*/true},
});

}  // namespace
}  // namespace lockstep
