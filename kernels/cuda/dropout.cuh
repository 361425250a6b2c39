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

  // For a row of an array whose samples, if they are padded, have `padded` rows each.
  __device__ uint64_t KeyOfRow(int64_t row, int64_t padded) const {
    const int64_t* starts = mask.samples.at;
    if (starts == nullptr) return FoldKey(SampleKey(row / padded), row % padded);
    int64_t sample = 0;
    for (int64_t end = mask.samples.count; end - sample > 1;) {
      const int64_t middle = (sample + end) / 2;
      (starts[middle] <= row ? sample : end) = middle;
    }
    return FoldKey(SampleKey(sample), row - starts[sample]);
  }

  __device__ float Factor(uint64_t row_key, int64_t column) const {
    return RowBits(row_key, static_cast<uint32_t>(column)) < threshold ? 0 : scale;
  }

  DropoutMask mask;
  uint32_t threshold;
  float scale;
};

inline int64_t RowsOfSample(const Array& x) {
  return x.extents.size() < 2 ? 1 : x.rows() / x.extents[0];
}

}  // namespace lockstep::kernels::cuda
