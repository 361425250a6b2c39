#include "nn/schedule.h"

#include <algorithm>
#include <numbers>

#include "core/error.h"
#include "ops/ops.h"

namespace lockstep::nn {
namespace {

// `decay` takes the share of the decay that remains, from 1 down to 0.
Schedule WithWarmup(int64_t warmup, int64_t total, const Schedule& decay) {
  Require(warmup >= 0 && total >= 0, "a schedule's counts of updates cannot be negative");
  const auto rise = static_cast<double>(warmup);
  const auto end = static_cast<double>(total);
  return [=](const Tensor& updates) {
    const Tensor factor = decay(Maximum(end - updates, 0) / std::max(1.0, end - rise));
    return Where(Less(updates, rise), updates / std::max(1.0, rise), factor);
  };
}

}  // namespace

Schedule ConstantSchedule(int64_t warmup) {
  return WithWarmup(warmup, warmup, [](const Tensor&) { return Ones({}); });
}

Schedule LinearSchedule(int64_t warmup, int64_t total) {
  return WithWarmup(warmup, total, [](const Tensor& remaining) { return remaining; });
}

Schedule CosineSchedule(int64_t warmup, int64_t total) {
  // (1 + cos(pi * done)) / 2, in a form that keeps its digits near the end.
  return WithWarmup(warmup, total, [](const Tensor& remaining) {
    const Tensor root = Sin(remaining * (std::numbers::pi / 2));
    return root * root;
  });
}

Schedule PolynomialSchedule(int64_t warmup, int64_t total, double power, double end_factor) {
  return WithWarmup(warmup, total, [=](const Tensor& remaining) {
    return Pow(remaining, power) * (1 - end_factor) + end_factor;
  });
}

}  // namespace lockstep::nn
