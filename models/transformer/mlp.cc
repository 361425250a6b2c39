#include "models/transformer/mlp.h"

#include "amp/autocast.h"
#include "ops/math/fused.h"
#include "ops/recompute.h"

namespace lockstep::models {

Mlp::Mlp(const LayerMaker& maker, int64_t width)
    : activation_(maker.spec().activation),
      output_avoids_fp16_(maker.spec().mlp_output_avoids_fp16),
      is_joint_(maker.Has(Layer::kGateAndUp)),
      up_(is_joint_ ? maker.ColumnParallel(Layer::kGateAndUp, maker.spec().width, 2 * width,
                                           /*heads=*/0, /*sections=*/2)
                    : maker.ColumnParallel(Layer::kUp, maker.spec().width, width)),
      dropout_(maker.Dropout(Layer::kHiddenDropout,
                             maker.spec().hidden_dropout.value_or(maker.spec().dropout))),
      output_(maker.RowParallel(Layer::kOutput, width, maker.spec().width)) {
  if (maker.Has(Layer::kGate))
    gate_ = maker.ColumnParallel(Layer::kGate, maker.spec().width, width);
}

Tensors Mlp::Widen(const Tensor& x) const {
  if (!is_joint_) return gate_ ? Tensors{(*gate_)(x), up_(x)} : Tensors{up_(x)};
  const Tensor both = up_(x);
  return Split(both, -1, Shape(2, both.shape().back().value() / 2));
}

Tensor Mlp::operator()(const SublayerInput& x) const {
  const auto finish = [&](const Tensors& wide) -> Tensors {
    const Tensor hidden =
        dropout_(wide.size() == 2 ? Gated(activation_, wide[0], wide[1]) : activation_(wide[0]));
    if (!output_avoids_fp16_ || hidden.dtype() != DType::kF16) return {output_(hidden)};
    const amp::AutocastScope off({.dtype = DType::kF32});
    return {output_(Cast(hidden, DType::kF32))};
  };
  const Tensors wide = x.Project([&](const Tensor& all) { return Widen(all); });
  // Under an adapter, activations are most of the memory. These are the widest, and backward gets
  // them again without a large product.
  return (output_.weight().requires_grad() ? finish(wide) : Recompute(finish, wide))[0];
}

}  // namespace lockstep::models
