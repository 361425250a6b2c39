#include "ops/autodiff/update.h"

#include "core/exact_sum.h"
#include "ops/autodiff/accumulator.h"
#include "ops/infer.h"
#include "ops/ops.h"
#include "ops/scopes.h"

namespace lockstep {
namespace {

TensorType TotalType() { return {DType::kI64, {ExactSum::kBins}}; }

const OpDef& kAddSquares = DefineOp({
    .name = "add_squares",
    .inputs = 3,
    .amp = AmpClass::kKeep,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      RequireType("the total", in[0], TotalType());
      CheckGradientSum(in, 1);
      return {in[0]};
    },
    .kernel =
        [](const Call& c) {
          c.backend.cast(c.in[0], c.out[0]);
          c.backend.add_squares({c.in[1], c.in[2]}, c.out[0]);
        },
});

const OpDef& kRootOfSum = DefineOp({
    .name = "root_of_sum",
    .inputs = 1,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      RequireType("the total", in[0], TotalType());
      return {{DType::kF32, {}}};
    },
    .kernel = [](const Call& c) { c.backend.root_of_sum(c.in[0], c.out[0]); },
});

// An update's inputs are the sum, its status, the learning rate, the gradient's scale, the weight,
// and then `slots` tensors of the optimizer's.
void CheckUpdate(const Operands& in, size_t slots) {
  CheckGradientSum(in, 0);
  RequireType("the learning rate", in[2], {DType::kF32, {}});
  RequireType("the gradient's scale", in[3], {DType::kF32, {}});
  for (size_t i = 4; i <= 4 + slots; ++i) {
    if (in.has(i)) RequireType("the weight and its state", in[i], {DType::kF32, in[0].shape});
  }
}

kernels::UpdateInputs UpdateInputsOf(const Call& c) {
  return {{c.in[0], c.in[1]}, c.in[2].as<float>(), c.in[3].as<float>(), c.attrs.Float("decay")};
}

const OpDef& kAdamW = DefineOp({
    .name = "adamw",
    .inputs = 8,
    .writes = Inputs(4, 5, 6),
    .amp = AmpClass::kKeep,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      CheckUpdate(in, 2);
      RequireType("the count of updates", in[7], {DType::kI64, {}});
      return {};
    },
    .kernel =
        [](const Call& c) {
          c.backend.adamw(UpdateInputsOf(c),
                          {c.attrs.Float("beta1"), c.attrs.Float("beta2"), c.attrs.Float("epsilon"),
                           c.in[7].as<int64_t>()},
                          c.in[4], c.in[5], c.in[6]);
        },
});

const OpDef& kSgd = DefineOp({
    .name = "sgd",
    .inputs = 6,
    .optional = Inputs(5),
    .writes = Inputs(4, 5),
    .amp = AmpClass::kKeep,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      CheckUpdate(in, 1);
      return {};
    },
    .kernel =
        [](const Call& c) {
          c.backend.sgd(UpdateInputsOf(c), static_cast<float>(c.attrs.Float("momentum")), c.in[4],
                        c.in[5]);
        },
});

void ApplyUpdate(const OpDef& op, const Tensor& weight, const UpdateScalars& scalars,
                 const Tensors& rest, const Attrs& attrs) {
  const ModuleScope module(weight.name());
  const Accumulator& gradient = *FilledAccumulator(weight);
  Tensors inputs = {gradient.sum, gradient.status, scalars.learning_rate, scalars.gradient_scale,
                    weight};
  inputs.insert(inputs.end(), rest.begin(), rest.end());
  ApplyAll(op, inputs, attrs);
}

}  // namespace

Tensor GlobalGradientNorm(const Tensors& weights) {
  Tensor total = Zeros(TotalType().shape, DType::kI64);
  for (const Tensor& weight : weights) {
    const ModuleScope module(weight.name());
    const Accumulator& gradient = *FilledAccumulator(weight);
    total = Apply(kAddSquares, {total, gradient.sum, gradient.status});
  }
  return Apply(kRootOfSum, {total});
}

void AdamWUpdate(const Tensor& weight, const Tensor& first_moment, const Tensor& second_moment,
                 const UpdateScalars& scalars, const AdamWSettings& settings) {
  ApplyUpdate(kAdamW, weight, scalars, {first_moment, second_moment, scalars.updates},
              {{"beta1", settings.beta1},
               {"beta2", settings.beta2},
               {"epsilon", settings.epsilon},
               {"decay", settings.weight_decay}});
}

void SgdUpdate(const Tensor& weight, const Tensor& velocity, const UpdateScalars& scalars,
               double momentum, double weight_decay) {
  ApplyUpdate(kSgd, weight, scalars, {velocity}, {{"momentum", momentum}, {"decay", weight_decay}});
}

}  // namespace lockstep
