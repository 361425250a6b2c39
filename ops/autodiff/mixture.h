// A layer of experts, each a gated MLP, as one node of the tape.
#pragma once

#include "ops/experts/routing.h"

namespace lockstep {

struct ExpertSet {
  // Each expert's gate, up and down projection, as [outputs, inputs]. On expert ranks, only those
  // of this rank's experts.
  Tensors weights;

  Tensor (*activation)(const Tensor&);
};

// For `x` [tokens, width]: the sum of each token's experts, in the order of their indices, each
// times its scale. `scales` is f32, and shaped like `routes.choices`. Autocast treats it as Linear.
//
// An expert that has no tokens gets a gradient of zeros. Expert ranks all call it together.
Tensor MixExperts(const Tensor& x, const Tensor& scales, const Routes& routes,
                  const ExpertSet& experts);

}  // namespace lockstep
