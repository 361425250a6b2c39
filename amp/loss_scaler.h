// Dynamic loss scaling, which keeps small fp16 gradients from vanishing.
//
//   scaler.Backward(loss);
//   optimizer.Step(scaler);
//
// The calls are the same in every mode and layout. Gradients are unscaled as they reach a weight.
#pragma once

#include "ops/autodiff/autodiff.h"

namespace lockstep::nn {
class Optimizer;
class SumGrid;
}  // namespace lockstep::nn

namespace lockstep::amp {

struct LossScalerOptions {
  double initial_scale = 32768;
  int64_t growth_interval = 2000;  // This many updates in a row double the scale.
};

// A step in which a gradient is not finite is skipped, and halves the scale. One that overflows at
// a scale of 2^-10 throws.
class LossScaler {
 public:
  explicit LossScaler(const LossScalerOptions& options = {});

  void Backward(const Tensor& loss, GradientSum sum = GradientSum::kExact) const;

  // What a resume needs, by name.
  Tensors State() const { return {scale_, good_steps_}; }

 private:
  friend class nn::Optimizer;
  friend class nn::SumGrid;

  // Returns the scale that the step used. One that is `skipped` with no overflow does not count.
  Tensor EndStep(const Tensor& overflow, const Tensor& skipped) const;

  int64_t growth_interval_;
  Tensor scale_;
  Tensor good_steps_;
};

}  // namespace lockstep::amp
