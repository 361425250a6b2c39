#include "kernels/backend.h"

namespace lockstep::kernels {

void NormGradInSteps(const Backend& backend, const NormGradInputs& in, const NormGradients& grads) {
  if (grads.weight) backend.norm_weight_grad(in.dy, in.x, in.stats, grads.weight);
  if (grads.bias) backend.reduce(Reduction::kSum, in.dy, grads.bias.extents, grads.bias);
  backend.norm_input_grad(in.dy, in.x, in.weight, in.stats, in.centered, in.addend, grads.x);
  if (!grads.branch) return;
  backend.cast(grads.x, grads.branch);
  if (in.mask.rate != 0) backend.dropout(grads.branch, in.mask, grads.branch);
}

}  // namespace lockstep::kernels
