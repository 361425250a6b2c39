// Fits the grid of the exact gradient sums to the gradients, so that their range is no limit.
//
//   grid.BeginStep();
//   do {
//     ... grid.Backward(loss) for each micro-batch, with the same dropout keys each time ...
//     grid.Step(optimizer);
//   } while (grid.Refit());
//
// Gradients are divided by 2^exponent as they reach a sum, and the update multiplies that back. A
// step that the grid does not fit changes nothing. All ranks judge it from the same totals, and
// none depends on the layout, so the exponent does not either.
#pragma once

#include "nn/optimizer.h"

namespace lockstep {
struct GradientFaults;
}

namespace lockstep::nn {

class SumGrid {
 public:
  // The name of a tensor that each program with a grid has.
  static constexpr char kUnitName[] = "sum_grid.unit";

  // `scaler` may be null.
  explicit SumGrid(const amp::LossScaler* scaler);

  // Backward and Step may be traced.
  void Backward(const Tensor& loss) const;
  StepReport Step(Optimizer& optimizer) const;

  void BeginStep();

  // True if the step was not taken, and must be repeated on the grid that this has moved to.
  bool Refit();

  // Zero is the finest grid. It is all that a resume needs.
  int64_t exponent() const { return exponent_; }
  void set_exponent(int64_t exponent);

  // What a stored program finds by name.
  Tensors Inputs() const { return {unit_, divisor_, least_norm_, misfit_}; }

 private:
  friend class Optimizer;

  // Whether to repeat the step, as bool[]. `norm` is that of the sums as they are.
  Tensor Judge(const GradientFaults& faults, const Tensor& norm) const;

  void Publish(double least_norm) const;

  const amp::LossScaler* scaler_;
  int64_t exponent_ = 0;

  // f32 scalars on the device.
  Tensor unit_;        // 2^exponent
  Tensor divisor_;     // The unit, times the loss scale.
  Tensor least_norm_;  // Sums with a smaller norm need a finer grid.
  Tensor misfit_;      // Above zero if the step needs a coarser grid, and below for a finer one.
};

}  // namespace lockstep::nn
