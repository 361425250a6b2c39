// Optimizers, with clipping by the global norm. They work eagerly and in a compiled function.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "amp/loss_scaler.h"
#include "nn/schedule.h"
#include "ops/tensor.h"

namespace lockstep {

// What a step gives each weight's update. They are scalar tensors, so that it can be compiled.
struct UpdateScalars {
  Tensor learning_rate;   // f32, after the schedule.
  Tensor gradient_scale;  // f32: the factor on the gradient, from clipping.
  Tensor updates;         // i64: how many came before this one.
  Tensor skip;            // bool: the update must change nothing. Undefined without a loss scaler.
};

}  // namespace lockstep

namespace lockstep::nn {

class SumGrid;

struct OptimizerOptions {
  double learning_rate = 1e-3;
  Schedule schedule;  // Constant if unset.

  double weight_decay = 0;
  std::function<bool(const Tensor& weight)> decays;  // All do if unset.

  double max_grad_norm = 0;  // Zero turns clipping off.

  // The moments live outside the device, and stream through it for the update. So does each weight
  // that has a 16-bit copy, and with no moments, every weight. It changes no bit. A GPU offloads to
  // pinned host memory. The CPU offloads to a file in `offload_dir`, and setting that is enough.
  bool offload = false;
  std::string offload_dir;
};

// What a step did, as scalar tensors.
struct StepReport {
  Tensor grad_norm;  // Before clipping. Infinite if the step was skipped.
  Tensor learning_rate;

  // Undefined without a loss scaler.
  Tensor loss_scale;
  Tensor skipped;  // bool
};

class Optimizer {
 public:
  virtual ~Optimizer() = default;

  // Updates each weight that has a gradient and is not frozen, and clears the gradients. If one is
  // not finite or out of range, throws an Error that names the weight, and updates nothing.
  StepReport Step();

  // After the scaler's Backward. An overflow changes nothing but the scale.
  StepReport Step(const amp::LossScaler& scaler);

  // The count of updates and each weight's moments, by name. With the weights, all that a resume
  // needs. Under sharding, read the moments with GatherWeight.
  Tensors State() const;

 protected:
  // `slots` names the tensors that the optimizer keeps for each weight.
  Optimizer(const Tensors& weights, OptimizerOptions options,
            const std::vector<std::string>& slots);

  // An optimizer of your own reads Gradient(weight), and writes the weight and its slots with
  // Assign. Gradient is refused at ZeRO stages 1 to 3, and in a pipeline.
  virtual void Update(const Tensor& weight, const Tensors& slots, const UpdateScalars& scalars,
                      double weight_decay) const = 0;

 private:
  friend class SumGrid;

  struct Entry {
    Tensor weight;
    Tensors slots;
  };

  StepReport StepWith(const amp::LossScaler* scaler, const SumGrid* grid = nullptr);
  StepReport UpdateAll(const amp::LossScaler* scaler, const SumGrid* grid) const;
  void PlaceSlots() const;

  OptimizerOptions options_;
  std::vector<Entry> entries_;
  Tensor updates_;
};

struct AdamWOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

// Adam with decoupled weight decay.
class AdamW final : public Optimizer {
 public:
  explicit AdamW(const Tensors& weights, OptimizerOptions options = {}, AdamWOptions adam = {});

 private:
  void Update(const Tensor& weight, const Tensors& slots, const UpdateScalars& scalars,
              double weight_decay) const override;

  AdamWOptions adam_;
};

// Weight decay is added to the gradient, as in PyTorch.
class Sgd final : public Optimizer {
 public:
  explicit Sgd(const Tensors& weights, OptimizerOptions options = {}, double momentum = 0);

 private:
  void Update(const Tensor& weight, const Tensors& slots, const UpdateScalars& scalars,
              double weight_decay) const override;

  double momentum_;
};

}  // namespace lockstep::nn
