// The dropout mask of backend.h, which is the CPU's bit for bit.
#pragma once

#include "core/math/random.h"
#include "kernels/cuda/launch.cuh"

namespace lockstep::kernels::cuda {

struct Dropper {
  explicit Dropper(const DropoutMask& of)
      : mask(of), threshold(of.Threshold()), scale(of.Scale()) {}

  __device__ uint64_t SampleKey(int64_t sample) const {
    return mask.rate == 0 ? 0 : FoldKey(FoldKey(*mask.step_key, mask.site), sample);
  }

  __device__ float Factor(uint64_t row_key, int64_t column) const {
    return RowBits(row_key, static_cast<uint32_t>(column)) < threshold ? 0 : scale;
  }

  DropoutMask mask;
  uint32_t threshold;
  float scale;
};

}  // namespace lockstep::kernels::cuda
