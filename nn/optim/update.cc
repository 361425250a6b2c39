#include "nn/optim/update.h"

#include "core/math/exact_sum.h"
#include "ops/core/infer.h"
#include "ops/core/runtime.h"
#include "ops/ops.h"
#include "ops/placement/sharded_call.h"
#include "ops/scopes.h"
#include "ops/state/collectives.h"
#include "ops/state/update_inputs.h"
#include "ops/sums/accumulator.h"

namespace lockstep {
namespace {

using distributed::Axis;

TensorType TotalType() { return {DType::kI64, {ExactSum::kBins}}; }

void CheckSkip(const Operands& in, size_t skip) {
  if (in.has(skip)) RequireType("the flag to skip", in[skip], {DType::kBool, {}});
}

const OpDef& kAddSquares = DefineOp({
    .name = "add_squares",
    .inputs = 4,
    .optional = Inputs(3),
    .elementwise = Inputs(1),
    .overwritable = Inputs(0),
    .amp = AmpClass::kKeep,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      RequireType("the total", in[0], TotalType());
      CheckGradientSum(in, 1);
      CheckSkip(in, 3);
      return {in[0]};
    },
    .kernel =
        [](const Call& c) {
          if (c.out[0].data != c.in[0].data) c.backend.cast(c.in[0], c.out[0]);
          c.backend.add_squares({c.in[1], c.in[2]}, c.in[3].as<bool>(), c.out[0]);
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

void CheckUpdate(const Operands& in, size_t slots) {
  CheckGradientSum(in, kSum);
  RequireType("the learning rate", in[kRate], {DType::kF32, {}});
  RequireType("the gradient's scale", in[kClip], {DType::kF32, {}});
  CheckSkip(in, kSkip);
  RequireType("the weight", in[kWeight], {DType::kF32, in[kSum].shape});
  if (in.has(kWeightCopy)) RequireFloats("the copy", in[kWeightCopy], in[kSum].shape);
  for (size_t i = kFirstSlot; i < kFirstSlot + slots; ++i) {
    if (in.has(i)) RequireType("the optimizer's state", in[i], in[kWeight]);
  }
}

kernels::UpdateInputs UpdateInputsOf(const Call& c) {
  return {{c.in[kSum], c.in[kStatus]}, c.in[kRate].as<float>(), c.in[kClip].as<float>(),
          c.attrs.Float("decay"),      c.in[kSkip].as<bool>(),  c.in[kWeightCopy]};
}

constexpr uint32_t kOneSlot = Inputs(kWeight, kWeightCopy, kFirstSlot);
constexpr uint32_t kTwoSlots = kOneSlot | Inputs(kFirstSlot + 1);

const OpDef& kAdamW = DefineOp({
    .name = "adamw",
    .inputs = kFirstSlot + 3,
    .optional = Inputs(kSkip, kWeightCopy),
    .writes = kTwoSlots,
    .elementwise = Inputs(kSum) | kTwoSlots,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      CheckUpdate(in, 2);
      RequireType("the count of updates", in[kFirstSlot + 2], {DType::kI64, {}});
      return {};
    },
    .placement = PlaceLocally,
    .kernel =
        [](const Call& c) {
          c.backend.adamw(UpdateInputsOf(c),
                          {c.attrs.Float("beta1"), c.attrs.Float("beta2"), c.attrs.Float("epsilon"),
                           c.in[kFirstSlot + 2].as<int64_t>()},
                          c.in[kWeight], c.in[kFirstSlot], c.in[kFirstSlot + 1]);
        },
});

const OpDef& kSgd = DefineOp({
    .name = "sgd",
    .inputs = kFirstSlot + 1,
    .optional = Inputs(kSkip, kWeightCopy, kFirstSlot),
    .writes = kOneSlot,
    .elementwise = Inputs(kSum) | kOneSlot,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      CheckUpdate(in, 1);
      return {};
    },
    .placement = PlaceLocally,
    .kernel =
        [](const Call& c) {
          c.backend.sgd(UpdateInputsOf(c), static_cast<float>(c.attrs.Float("momentum")),
                        c.in[kWeight], c.in[kFirstSlot]);
        },
});

Tensor SumOverModelRanks(const Tensor& x, const std::string& name) {
  return SumOver(Axis::kPipeline, SumOver(Axis::kContext, SumOver(Axis::kTensor, x, name), name),
                 name);
}

void ApplyUpdate(const OpDef& op, const Tensor& weight, const UpdateScalars& scalars,
                 const Tensors& rest, const Attrs& attrs) {
  const ModuleScope module(weight.name());
  const Accumulator& gradient = *FilledAccumulator(weight);
  Tensors inputs = {gradient.sum,
                    gradient.status,
                    scalars.learning_rate,
                    scalars.gradient_scale,
                    scalars.skip,
                    weight,
                    {}};
  inputs.insert(inputs.end(), rest.begin(), rest.end());
  CurrentRuntime().ApplyToState(op, inputs, attrs);
}

}  // namespace

GradientFaults FindFaults(const Tensors& weights) {
  Tensors statuses;
  for (const Tensor& weight : weights) statuses.push_back(FilledAccumulator(weight)->status);
  const Tensor rows = Reshape(Concat(statuses, 0), {std::ssize(statuses), -1});
  const Tensor totals =
      SumOver(Axis::kExpert, SumOverModelRanks(Sum(rows, {0}), "overflows"), "overflows");
  const auto any = [&](int64_t field) {
    return Greater(Reshape(Slice(totals, 0, field, field + 1), {}), 0);
  };
  const Tensor not_finite = any(kernels::SummedGradient::kOverflow);
  return {not_finite, Where(not_finite, 0, any(kernels::SummedGradient::kFault))};
}

Tensor GlobalGradientNorm(const Tensors& weights, const Tensor& skip) {
  Tensor total = Zeros(TotalType().shape, DType::kI64);
  // Expert ranks each have their own experts, which ZeRO leaves whole.
  const bool spreads = distributed::Group(Axis::kExpert).size() > 1;
  Tensor of_experts = spreads ? Zeros(TotalType().shape, DType::kI64) : Tensor();
  std::optional<bool> sharded;
  for (const Tensor& weight : weights) {
    const ModuleScope module(weight.name());
    const Accumulator& gradient = *FilledAccumulator(weight);
    const WeightPlacement& placement = ParameterOf(weight).placement;
    if (!placement.expert_rank) {
      const bool own = ParameterOf(gradient.sum).zero_stage >= 1;
      Require(sharded.value_or(own) == own, "an optimizer's weights must all be sharded, or none");
      sharded = own;
    }
    if (!placement.IsFirstHolder()) continue;
    Tensor& sum = placement.expert_rank ? of_experts : total;
    sum = CurrentRuntime().ApplyToState(kAddSquares, {sum, gradient.sum, gradient.status, skip},
                                        {})[0];
  }
  if (sharded.value_or(false)) total = SumOver(Axis::kSharding, total, "the gradient norm");
  if (spreads) total = total + SumOver(Axis::kExpert, of_experts, "the experts' gradient norm");
  return Apply(kRootOfSum, {SumOverModelRanks(total, "the gradient norm")});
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
