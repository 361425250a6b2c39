#include "ops/autodiff/update.h"

#include <algorithm>
#include <set>

#include "core/exact_sum.h"
#include "ops/autodiff/accumulator.h"
#include "ops/autodiff/reduction.h"
#include "ops/collectives.h"
#include "ops/infer.h"
#include "ops/ops.h"
#include "ops/pieces.h"
#include "ops/runtime.h"
#include "ops/scopes.h"
#include "ops/storage.h"
#include "ops/weight_copy.h"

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
    .amp = AmpClass::kKeep,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      RequireType("the total", in[0], TotalType());
      CheckGradientSum(in, 1);
      CheckSkip(in, 3);
      return {in[0]};
    },
    .kernel =
        [](const Call& c) {
          c.backend.cast(c.in[0], c.out[0]);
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
    .kernel =
        [](const Call& c) {
          c.backend.sgd(UpdateInputsOf(c), static_cast<float>(c.attrs.Float("momentum")),
                        c.in[kWeight], c.in[kFirstSlot]);
        },
});

Tensor SumOverModelRanks(const Tensor& x, const std::string& name) {
  return SumOver(Axis::kPipeline, SumOver(Axis::kTensor, x, name), name);
}

bool IsHeld(const Tensor& weight) { return StorageOf(weight).placement.IsHeld(); }

// While tracing, the passes do what follows from this.
bool WorksOnShard(const Tensor& sum) {
  return !CurrentRuntime().tracing() && StorageOf(sum).sharding_stage >= 1;
}

Tensors ShardInputs(const OpDef& op, Tensors inputs) {
  uint32_t split = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined() || !StorageOf(inputs[i]).is_split()) continue;
    split |= Inputs(i);
    inputs[i] = HeldPart(inputs[i]);
  }
  return OnOwnShard(op, std::move(inputs), split);
}

// What the cast, data-parallel and offload passes make of an update in a program.
void UpdateNow(const OpDef& op, Tensors inputs, const Attrs& attrs) {
  const Tensor weight = inputs[kWeight];
  if (HasFreshCopy(weight)) inputs[kWeightCopy] = StorageOf(weight).copy;
  if (WorksOnShard(inputs[kSum])) inputs = ShardInputs(op, inputs);
  uint32_t offloaded = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].defined() && StorageOf(inputs[i]).offloaded()) offloaded |= Inputs(i);
  }
  if (offloaded != 0) {
    ApplyInPieces(op, inputs, attrs, offloaded);
  } else {
    ApplyAll(op, inputs, attrs);
  }
  if (inputs[kWeightCopy].defined()) MarkCopyFresh(weight);
}

void ApplyUpdate(const OpDef& op, const Tensor& weight, const UpdateScalars& scalars,
                 const Tensors& rest, const Attrs& attrs) {
  if (!IsHeld(weight)) return;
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
  if (CurrentRuntime().tracing()) {
    ApplyAll(op, inputs, attrs);
  } else {
    UpdateNow(op, std::move(inputs), attrs);
  }
}

}  // namespace

void FinishGradients(const Tensors& weights) {
  std::set<const Reducer*> finished;
  for (const Tensor& weight : weights) {
    if (!weight.requires_grad()) continue;
    if (const Accumulator* gradient = FilledAccumulator(weight); gradient && IsHeld(weight)) {
      SumOverStages(*gradient, StorageOf(weight).placement.Holders(), weight.name());
    }
    if (Reducer* reducer = EdgeOf(weight).node->reducer.get()) {
      if (!CurrentRuntime().tracing() && finished.insert(reducer).second) reducer->Finish();
    } else if (const Accumulator* gradient = FilledAccumulator(weight)) {
      Require(gradient->reduced || distributed::Group(Axis::kData).size() == 1, "the gradient of '",
              weight.name(),
              "' is this rank's alone; use DataParallel, or call FusedAllReduceGradients");
    }
  }
}

void ShareUpdates(const Tensors& weights) {
  Tensors wholes;
  Tensors copied;
  for (const Tensor& weight : weights) {
    if (!WorksOnShard(FilledAccumulator(weight)->sum)) continue;
    const Storage& storage = StorageOf(weight);
    if (!storage.is_split()) wholes.push_back(weight);
    if (!HasFreshCopy(weight)) continue;
    copied.push_back(weight);
    if (!StorageOf(storage.copy).is_split()) wholes.push_back(storage.copy);
  }
  if (wholes.empty()) return;
  std::ranges::stable_sort(wholes, {}, &Tensor::dtype);
  StartAllGather(wholes, "the updated weights");
  WaitForAll();
  std::ranges::for_each(copied, MarkCopyFresh);
}

Tensor AnyOverflow(const Tensors& weights) {
  constexpr int64_t kField = kernels::GradientSum::kOverflow;
  Tensors statuses;
  for (const Tensor& weight : weights) statuses.push_back(FilledAccumulator(weight)->status);
  const Tensor rows = Reshape(Concat(statuses, 0), {std::ssize(statuses), -1});
  return Greater(SumOverModelRanks(Sum(Slice(rows, 1, kField, kField + 1)), "overflows"), 0);
}

Tensor GlobalGradientNorm(const Tensors& weights, const Tensor& skip) {
  Tensor total = Zeros(TotalType().shape, DType::kI64);
  const bool sharded = StorageOf(FilledAccumulator(weights.at(0))->sum).sharding_stage >= 1;

  for (const Tensor& weight : weights) {
    const ModuleScope module(weight.name());
    const Accumulator& gradient = *FilledAccumulator(weight);
    Require(sharded == (StorageOf(gradient.sum).sharding_stage >= 1),
            "an optimizer's weights must all be sharded, or none");
    if (!StorageOf(weight).placement.IsFirstHolder()) continue;
    const Tensors inputs = {total, gradient.sum, gradient.status, skip};
    total =
        Apply(kAddSquares, WorksOnShard(gradient.sum) ? ShardInputs(kAddSquares, inputs) : inputs);
  }
  if (sharded) total = SumOver(Axis::kSharding, total, "the gradient norm");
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
