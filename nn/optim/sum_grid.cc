#include "nn/optim/sum_grid.h"

#include <cmath>

#include "nn/optim/update.h"
#include "ops/ops.h"
#include "ops/sums/accumulator.h"

namespace lockstep::nn {
namespace {

constexpr int64_t kStride = 8;
constexpr int64_t kGreatestExponent = 96;  // The range then ends near that of fp32.

Tensor NewScalar(const char* name) {
  return NewState(name, StateKind::kOptimizer, {DType::kF32, {}});
}

}  // namespace

SumGrid::SumGrid(const amp::LossScaler* scaler)
    : scaler_(scaler),
      unit_(NewScalar(kUnitName)),
      divisor_(NewScalar("sum_grid.divisor")),
      least_norm_(NewScalar("sum_grid.least_norm")),
      misfit_(NewScalar("sum_grid.misfit")) {}

void SumGrid::Backward(const Tensor& loss) const {
  ScaledBackward(loss, scaler_ ? scaler_->scale_ : Tensor(), divisor_, GradientSum::kExact);
}

StepReport SumGrid::Step(Optimizer& optimizer) const { return optimizer.StepWith(scaler_, this); }

void SumGrid::set_exponent(int64_t exponent) {
  Require(exponent >= 0 && exponent <= kGreatestExponent, "the grid's exponent cannot be ",
          exponent);
  exponent_ = exponent;
}

// The grid that an outlier left would round ordinary gradients away. So a coarse one is kept only
// for a norm of at least its unit, which it resolves as well as the finest resolves a norm of 1.
void SumGrid::BeginStep() { Publish(exponent_ > 0 ? 1 : 0); }

bool SumGrid::Refit() {
  const float misfit = misfit_.item();
  if (misfit == 0) return false;
  Require(misfit < 0 || exponent_ + kStride <= kGreatestExponent,
          "the gradients are too large for fp32; look at this step's data, or lower the learning "
          "rate");
  exponent_ = misfit < 0 ? 0 : exponent_ + kStride;
  // From here on the grid only gets coarser, so the search ends even if large terms cancel.
  Publish(0);
  return true;
}

void SumGrid::Publish(double least_norm) const {
  Assign(unit_, Full({}, std::ldexp(1, static_cast<int>(exponent_))));
  Assign(divisor_, scaler_ ? unit_ * scaler_->scale_ : unit_);
  Assign(least_norm_, Full({}, least_norm));
}

Tensor SumGrid::Judge(const GradientFaults& faults, const Tensor& norm) const {
  const Tensor too_coarse = Where(faults.not_finite, 0, Less(norm, least_norm_));
  const Tensor misfit = Where(faults.only_too_large, 1, Where(too_coarse, -1, 0));
  Assign(misfit_, misfit);
  return NotEqual(misfit, 0);
}

}  // namespace lockstep::nn
