// Adding to a summed gradient, and reading it as f32, with the CPU's roundings.
#pragma once

#include <cmath>

#include "kernels/cuda/arrays.cuh"

namespace lockstep::kernels::cuda {

inline constexpr float kGridUnits = static_cast<float>(int64_t{1} << kGridBits);

struct Sum {
  Sum() = default;
  explicit Sum(const SummedGradient& of) : values(of.sum), status(of.status.as<int64_t>()) {}

  __device__ Pack Load(int64_t at, int n) const {
    if (status[SummedGradient::kCount] == 0) return {};
    if (values.dtype == DType::kF32) return values.Load(at, n);
    const Vector<int64_t> units = LoadVector(values.as<int64_t>() + at, n);
    return MakePack([&](int i) { return static_cast<float>(units.values[i]) * (1 / kGridUnits); });
  }

  // If `first`, what the sum held does not count.
  __device__ void Add(Pack terms, int64_t at, int n, const Contribution& how, bool first) const {
    const float factor = how.loss_scale ? 1 / *how.loss_scale : 1;
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      terms[i] *= factor;
      if (i >= n || fabsf(terms[i]) < how.limit) continue;
      status[how.loss_scale && !std::isfinite(terms[i]) ? SummedGradient::kOverflow
                                                        : SummedGradient::kFault] = 1;
      terms[i] = 0;
    }
    if (values.dtype == DType::kF32) {
      // Adding zero turns -0 into +0, as the integers do.
      const Pack old = first ? Pack{} : values.Load(at, n);
      return values.Store(
          MakePack([&](int i) {
            return (how.exact ? rintf(terms[i] * kGridUnits) * (1 / kGridUnits) : terms[i]) +
                   old[i];
          }),
          at, n);
    }
    Vector<uint64_t> units = first ? Vector<uint64_t>{} : LoadVector(values.as<uint64_t>() + at, n);
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const auto term = static_cast<uint64_t>(llrintf(terms[i] * kGridUnits));
      const uint64_t total = units.values[i] + term;
      // It takes more contributions than the limit was set for.
      if (((total ^ units.values[i]) & (total ^ term)) >> 63 != 0)
        status[SummedGradient::kFault] = 1;
      units.values[i] = total;
    }
    StoreVector(units, n, values.as<uint64_t>() + at);
  }

  Data values;
  int64_t* status = nullptr;
};

}  // namespace lockstep::kernels::cuda
