// The ops of an optimizer's step, on summed gradients.
#pragma once

#include "ops/autodiff/graph.h"

namespace lockstep {

// Before an update: sees to it that the gradients of `weights` are those of all ranks.
void FinishGradients(const Tensors& weights);

// After an update: gives all ranks the shards that this one wrote.
void ShareUpdates(const Tensors& weights);

// bool[]: whether a scaled gradient of any of `weights` was not finite. Each must have a gradient.
Tensor AnyOverflow(const Tensors& weights);

// The norm of all their gradients together, as f32[], whatever their order. Throws, naming the
// weight, if one is not finite or out of range, unless `skip` is defined and holds.
Tensor GlobalGradientNorm(const Tensors& weights, const Tensor& skip);

// The first inputs of an update. The optimizer's own tensors follow.
enum UpdateInput : uint8_t { kSum, kStatus, kRate, kClip, kSkip, kWeight, kWeightCopy, kFirstSlot };

inline bool IsUpdate(const OpDef& op) { return op.elementwise != 0 && op.Writes(kWeight); }

// Scalars on the device.
struct UpdateScalars {
  Tensor learning_rate;   // f32[]
  Tensor gradient_scale;  // f32[], from clipping.
  Tensor updates;         // i64[]: how many came before this one.
  Tensor skip;            // bool[], or undefined.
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
