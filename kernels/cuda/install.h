// Each source fills in its part of the table of kernels.
#pragma once

#include "core/memory/buffer.h"
#include "kernels/backend.h"

namespace lockstep::kernels::cuda {

void InstallAttention(Backend& backend);
void InstallDecode(Backend& backend);
void InstallElementwise(Backend& backend);
void InstallGradientSum(Backend& backend);
void InstallIndexing(Backend& backend);
void InstallMatMul(Backend& backend);
void InstallReduce(Backend& backend);
void InstallRows(Backend& backend);
void InstallUpdate(Backend& backend);

// Copies the last two axes of `in` into those of `out`, of any float dtype. It cuts what does not
// fit, and fills the rest with zeros.
void Resize(const Array& in, const Array& out);

// Memory for the kernels that are launched while it lives.
class Scratch : public Array {
 public:
  Scratch(DType type, const Extents& shape)
      : Array{nullptr, type, shape}, buffer_(size() * SizeOf(type), Device::kCuda) {
    data = buffer_.data();
  }

 private:
  Buffer buffer_;
};

}  // namespace lockstep::kernels::cuda
