// Holding frozen weights in less memory than fp32 takes.
//
//   model.SetFrozen(true);  // Or add an adapter, which freezes the rest.
//   nn::Quantize(model, nn::Quantization::kNf4);
//   nn::NarrowFrozenWeights(model);
//
// Such a weight keeps its type, and every op takes it. It can no longer be written or thawed.
//
// Call these before Parallelize and Compile. Call them before the first use of the weights too:
// then each goes from its file to its format a piece at a time, and is never held in fp32.
#pragma once

#include <cstdint>

#include "nn/module.h"

namespace lockstep::nn {

enum class Quantization : uint8_t {
  kInt8,  // One scale for each output.
  kNf4,   // QLoRA's 4 bits, with one scale for each 64 weights.
};

// Quantizes the frozen weights of the Linear layers in the model's blocks: the modules that have a
// number in their path, such as "layers.3". Throws if there is none.
void Quantize(const Module& model, Quantization quantization);

// Leaves in 16 bits each other frozen matrix that its file has so. That changes no result.
void NarrowFrozenWeights(const Module& model);

}  // namespace lockstep::nn
