// The ops of an optimizer's step, on summed gradients.
#pragma once

#include "ops/autodiff/graph.h"

namespace lockstep {

// The norm of all the gradients of `weights` together, as f32[], whatever their order. Each must
// have a gradient. Throws, naming the weight, if one is not finite or out of range.
Tensor GlobalGradientNorm(const Tensors& weights);

// Scalars on the device.
struct UpdateScalars {
  Tensor learning_rate;   // f32[]
  Tensor gradient_scale;  // f32[], from clipping.
  Tensor updates;         // i64[]: how many came before this one.
};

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
