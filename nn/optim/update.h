// The ops of an optimizer's step, on summed gradients.
#pragma once

#include "nn/optimizer.h"

namespace lockstep {

// What ScaledBackward has met on any rank, as bool[].
struct GradientFaults {
  Tensor not_finite;
  Tensor only_too_large;  // All gradients are finite, but one is past the range of its sum.
};

// Each of `weights` must have a gradient.
GradientFaults FindFaults(const Tensors& weights);

// The norm of all their gradients together, as f32[], whatever their order. Throws, naming the
// weight, if one is not finite or out of range, unless `skip` is defined and holds.
Tensor GlobalGradientNorm(const Tensors& weights, const Tensor& skip);

struct AdamWSettings {
  double beta1;
  double beta2;
  double epsilon;
  double weight_decay;
};

void AdamWUpdate(const Tensor& weight, const Tensor& first_moment, const Tensor& second_moment,
                 const UpdateScalars& scalars, const AdamWSettings& settings);

// `velocity` is undefined without momentum.
void SgdUpdate(const Tensor& weight, const Tensor& velocity, const UpdateScalars& scalars,
               double momentum, double weight_decay);

}  // namespace lockstep
