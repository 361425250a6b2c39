#include "nn/frozen.h"

#include "core/error.h"
#include "ops/state/encoded_weight.h"
#include "ops/state/parameter.h"
#include "ops/state/split_weights.h"

namespace lockstep::nn {

void Quantize(const Module& model, Quantization quantization) {
  const kernels::WeightEncoding encoding = quantization == Quantization::kInt8
                                               ? kernels::WeightEncoding::kInt8
                                               : kernels::WeightEncoding::kNf4;
  bool found = false;
  for (const Tensor& weight : model.Parameters()) {
    const std::optional<int> input_axis = ParameterOf(weight).input_axis;
    if (weight.requires_grad() || !input_axis || BlockOf(weight.name()) == weight.name()) continue;
    HoldQuantized(weight, encoding, *input_axis);
    found = true;
  }
  Require(found,
          "there is nothing to quantize: no frozen Linear layer is in a numbered block, such as "
          "\"layers.0\"");
}

void NarrowFrozenWeights(const Module& model) {
  for (const Tensor& weight : model.Parameters()) {
    if (weight.requires_grad() || weight.rank() != 2 || FormOf(weight) != nullptr) continue;
    if (const DType exact = ExactDType(weight); exact != weight.dtype())
      HoldAsFloats(weight, exact, /*must_be_exact=*/true);
  }
}

}  // namespace lockstep::nn
