#include "nn/optimizer.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "nn/optim/sum_grid.h"
#include "nn/optim/update.h"
#include "ops/core/runtime.h"
#include "ops/ops.h"
#include "ops/scopes.h"
#include "ops/sums/accumulator.h"
#include "parallel/gradients.h"

namespace lockstep::nn {

namespace {

class NoSpace final : public OffloadSpace {
  std::byte* Allocate(int64_t /*bytes*/) override { Fail("there are no values to offload"); }
};

// Null without offload. A rank that has no weight's values, as in a dry run, makes no file.
std::shared_ptr<OffloadSpace> SpaceFor(const OptimizerOptions& options, const Tensors& weights) {
  if (!options.offload && options.offload_dir.empty()) return nullptr;
  if (std::ranges::none_of(weights, &Parameter::has_values, ParameterOf))
    return std::make_shared<NoSpace>();
  return MakeOffloadSpace(CurrentDevice(), options.offload_dir);
}

void OffloadState(const Tensor& weight, const Tensors& slots,
                  const std::shared_ptr<OffloadSpace>& space) {
  for (const Tensor& slot : slots) {
    MutableParameterOf(slot).offload_space = space;
    Offload(slot);
  }
  Parameter& master = MutableParameterOf(weight);
  if (!IsOffloaded(weight)) master.offload_space = space;
  if (master.copy.defined() || slots.empty()) Offload(weight);
}

// `first` may be undefined.
Tensor Either(const Tensor& first, const Tensor& second) {
  return first.defined() ? Where(first, first, second) : second;
}

}  // namespace

Optimizer::Optimizer(const Tensors& weights, OptimizerOptions options,
                     const std::vector<std::string>& slots)
    : options_(std::move(options)),
      updates_(NewState("updates", StateKind::kOptimizer, {DType::kI64, {}})) {
  Require(options_.learning_rate >= 0 && options_.weight_decay >= 0 && options_.max_grad_norm >= 0,
          "the learning rate, weight decay and maximum gradient norm cannot be negative");
  const std::shared_ptr<OffloadSpace> space = SpaceFor(options_, weights);
  std::set<const TensorImpl*> seen;
  for (const Tensor& weight : weights) {
    Require(weight.dtype() == DType::kF32 && !weight.impl().computed,
            "an optimizer takes f32 tensors that no op produced, not ", weight.type());
    if (!seen.insert(&weight.impl()).second) continue;  // A tied weight counts once.
    const std::string name = weight.name().empty() ? absl::StrCat(entries_.size()) : weight.name();
    Entry& entry = entries_.emplace_back(Entry{weight});
    for (const std::string& slot : slots) {
      entry.slots.push_back(
          NewState(absl::StrCat(name, ".", slot), StateKind::kOptimizer, weight.type()));
    }
    if (space) OffloadState(weight, entry.slots, space);
  }
}

StepReport Optimizer::Step() { return StepWith(nullptr); }

StepReport Optimizer::Step(const amp::LossScaler& scaler) { return StepWith(&scaler); }

StepReport Optimizer::StepWith(const amp::LossScaler* scaler, const SumGrid* grid) {
  const ScopedValue no_casts(Context().autocast, nullptr);
  const NoGradScope no_grad;
  const ScopedValue role(Context().role, Role::kOptimize);
  const absl::Cleanup clear = [&] {
    for (const Entry& entry : entries_) ClearGradient(entry.weight);
  };
  return UpdateAll(scaler, grid);
}

StepReport Optimizer::UpdateAll(const amp::LossScaler* scaler, const SumGrid* grid) const {
  Tensors all;
  for (const Entry& entry : entries_) all.push_back(entry.weight);
  FinishGradients(all);
  PlaceSlots();
  const auto trains = [](const Tensor& weight) {
    return weight.requires_grad() && FilledAccumulator(weight) != nullptr;
  };
  Tensors weights;
  for (const Entry& entry : entries_) {
    if (!trains(entry.weight)) continue;
    weights.push_back(entry.weight);
    // A full disk shows now, and not when half of the weights are updated.
    for (const Tensor& slot : entry.slots) {
      if (IsOffloaded(slot) && ParameterOf(slot).has_values()) DataOf(HeldPart(slot));
    }
  }
  Require(!weights.empty(), "none of the optimizer's weights has a gradient; call Backward first");
  const GradientFaults faults = scaler || grid ? FindFaults(weights) : GradientFaults();
  const Tensor overflow = scaler ? faults.not_finite : Tensor();
  const Tensor summed_norm =
      GlobalGradientNorm(weights, grid ? Either(overflow, faults.only_too_large) : overflow);
  const Tensor skip = grid ? Either(overflow, grid->Judge(faults, summed_norm)) : overflow;
  const auto unscaled = [&](const Tensor& x) { return grid ? x * grid->unit_ : x; };
  const Tensor norm = unscaled(summed_norm);
  const Tensor factor =
      options_.schedule ? options_.schedule(Cast(updates_, DType::kF32)) : Ones({});
  const UpdateScalars scalars{
      .learning_rate = factor * options_.learning_rate,
      .gradient_scale =
          unscaled(options_.max_grad_norm > 0 ? Minimum(options_.max_grad_norm / (norm + 1e-6), 1)
                                              : Ones({})),
      .updates = updates_,
      .skip = skip};
  for (const Entry& entry : entries_) {
    if (!trains(entry.weight) || !ParameterOf(entry.weight).placement.IsHeld()) continue;
    const bool decays = !options_.decays || options_.decays(entry.weight);
    Update(entry.weight, entry.slots, scalars, decays ? options_.weight_decay : 0);
  }
  CurrentRuntime().EndUpdates(weights);
  Assign(updates_, skip.defined() ? Where(skip, updates_, updates_ + 1) : updates_ + 1);
  if (!scaler) return {norm, scalars.learning_rate};
  return {Where(overflow, HUGE_VAL, norm), scalars.learning_rate, scaler->EndStep(overflow, skip),
          overflow};
}

// Gives each slot its weight's placement. Not in the constructor, since a DataParallel may follow.
void Optimizer::PlaceSlots() const {
  for (const Entry& entry : entries_) {
    const Parameter& weight = ParameterOf(entry.weight);
    for (const Tensor& slot : entry.slots) {
      Require(slot.type() == entry.weight.type(),
              "make the optimizer after Parallelize or DivideWeights");
      MutableParameterOf(slot).placement = weight.placement;
      slot.impl().placements = entry.weight.impl().placements;
      if (!weight.has_values()) DropValues(slot, weight.absent);
      if (weight.zero_stage >= 1) KeepOwnShard(slot);
    }
  }
}

Tensors Optimizer::State() const {
  PlaceSlots();
  Tensors state = {updates_};
  for (const Entry& entry : entries_)
    state.insert(state.end(), entry.slots.begin(), entry.slots.end());
  return state;
}

AdamW::AdamW(const Tensors& weights, OptimizerOptions options, AdamWOptions adam)
    : Optimizer(weights, std::move(options), {"exp_avg", "exp_avg_sq"}), adam_(adam) {
  Require(adam.beta1 >= 0 && adam.beta1 < 1 && adam.beta2 >= 0 && adam.beta2 < 1,
          "AdamW's betas must be at least 0 and below 1");
  Require(static_cast<float>(adam.epsilon) > 0, "AdamW's epsilon must be above 0");
}

void AdamW::Update(const Tensor& weight, const Tensors& slots, const UpdateScalars& scalars,
                   double weight_decay) const {
  AdamWUpdate(weight, slots[0], slots[1], scalars,
              {adam_.beta1, adam_.beta2, adam_.epsilon, weight_decay});
}

Sgd::Sgd(const Tensors& weights, OptimizerOptions options, double momentum)
    : Optimizer(weights, std::move(options),
                std::vector<std::string>(momentum == 0 ? 0 : 1, "velocity")),
      momentum_(momentum) {
  Require(momentum >= 0, "SGD's momentum cannot be negative");
}

void Sgd::Update(const Tensor& weight, const Tensors& slots, const UpdateScalars& scalars,
                 double weight_decay) const {
  SgdUpdate(weight, slots.empty() ? Tensor() : slots[0], scalars, momentum_, weight_decay);
}

}  // namespace lockstep::nn
