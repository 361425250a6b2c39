// Learning-rate schedules. They are written in ops, so a compiled step needs nothing from the host.
#pragma once

#include <functional>

#include "ops/tensor.h"

namespace lockstep::nn {

// From the count of updates so far to the factor on the learning rate; both are f32[].
using Schedule = std::function<Tensor(const Tensor& updates)>;

// Each rises from 0 to 1 over `warmup` updates. The decays reach their end at update `total`.
Schedule ConstantSchedule(int64_t warmup = 0);
Schedule LinearSchedule(int64_t warmup, int64_t total);
Schedule CosineSchedule(int64_t warmup, int64_t total);
Schedule PolynomialSchedule(int64_t warmup, int64_t total, double power, double end_factor);

}  // namespace lockstep::nn
