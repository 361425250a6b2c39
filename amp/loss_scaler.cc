#include "amp/loss_scaler.h"

#include "ops/core/infer.h"
#include "ops/ops.h"
#include "ops/sums/accumulator.h"

namespace lockstep::amp {
namespace {

constexpr double kLeastScale = 0x1p-10;
constexpr double kGreatestScale = 0x1p126;  // Its reciprocal is still a normal number.

const OpDef& kCheck = DefineOp({
    .name = "check",
    .inputs = 1,
    .has_effects = true,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      RequireType("the condition", in[0], {DType::kBool, {}});
      attrs.String("message");
      return {};
    },
    .kernel = [](const Call& c) { c.backend.check(c.in[0], c.attrs.String("message")); },
});

}  // namespace

LossScaler::LossScaler(const LossScalerOptions& options)
    : growth_interval_(options.growth_interval),
      scale_(NewState("loss_scale", StateKind::kOptimizer, {DType::kF32, {}},
                      [scale = static_cast<float>(options.initial_scale)](void* data) {
                        *static_cast<float*>(data) = scale;
                      })),
      good_steps_(NewState("loss_scale.good_steps", StateKind::kOptimizer, {DType::kI64, {}})) {
  Require(options.initial_scale >= kLeastScale && options.initial_scale <= kGreatestScale,
          "the loss scale must be from 2^-10 to 2^126, not ", options.initial_scale);
  Require(growth_interval_ >= 1, "the loss scale's growth interval must be at least 1");
}

void LossScaler::Backward(const Tensor& loss, GradientSum sum) const {
  ScaledBackward(loss, scale_, scale_, sum);
}

Tensor LossScaler::EndStep(const Tensor& overflow, const Tensor& skipped) const {
  ApplyAll(kCheck, {Greater(Where(overflow, scale_, 1), kLeastScale)},
           {{"message",
             "the gradients overflow at every loss scale, so every step is skipped; the model's "
             "values do not fit fp16, so use bf16, or check the weights and the learning rate"}});
  Tensor used = scale_ * 1;
  const Tensor good = Where(overflow, 0, Where(skipped, good_steps_, good_steps_ + 1));
  const Tensor grows = GreaterEqual(good, static_cast<double>(growth_interval_));
  Assign(scale_,
         Where(overflow, used * 0.5, Where(grows, Minimum(used * 2, kGreatestScale), used)));
  Assign(good_steps_, Where(grows, 0, good));
  return used;
}

}  // namespace lockstep::amp
