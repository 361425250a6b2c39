#include "models/transformer/experts.h"

#include "amp/autocast.h"
#include "models/transformer/routing_record.h"
#include "ops/autodiff/mixture.h"
#include "ops/experts/expert_kernels.h"
#include "ops/state/parameter.h"

namespace lockstep::models {

Experts::Experts(const LayerMaker& maker)
    : Module(maker.PlaceOf(Layer::kExperts)),
      chosen_(maker.spec().experts.value().chosen),
      least_total_(maker.spec().experts.value().least_total),
      activation_(maker.spec().activation) {
  const ExpertsSpec& spec = maker.spec().experts.value();
  const int64_t width = maker.spec().width;
  router_ =
      AddParameter(spec.router, {spec.count, width}, maker.InitializerOf(Layer::kExperts, width));
  if (!spec.choice_bias.empty()) {
    choice_bias_ = AddParameter(spec.choice_bias, {1, spec.count}, nn::Constant(0));
    choice_bias_.set_requires_grad(false);
  }
  for (int64_t index = 0; index < spec.count; ++index) AddExpert(maker, index);
  if (spec.shared_width > 0) shared_.emplace(maker, spec.shared_width);
}

void Experts::AddExpert(const LayerMaker& maker, int64_t index) {
  const ExpertsSpec& spec = maker.spec().experts.value();
  const int64_t width = maker.spec().width;
  for (const ExpertWeight which : {kExpertGate, kExpertUp, kExpertDown}) {
    const bool is_down = which == kExpertDown;
    const Shape shape = is_down ? Shape{width, spec.width} : Shape{spec.width, width};
    weights_.push_back(
        AddParameter(absl::StrCat("experts.", index, ".", spec.projections[which], ".weight"),
                     shape, maker.InitializerOf(Layer::kExperts, shape[1].value())));
    Parameter& parameter = MutableParameterOf(weights_.back());
    parameter.input_axis = 1;
    parameter.expert = {index, spec.count};
    parameter.piece = {
        .name = absl::StrCat(path(), ".", is_down ? spec.stacked_outputs : spec.stacked_inputs),
        .whole = {spec.count, is_down ? width : 2 * spec.width, shape[1]},
        .start = (is_down ? index : 2 * index + which) * spec.width * width,
        .is_saved = spec.saves_stacked};
  }
}

Tensor Experts::Routed(const Tensor& x) const {
  Routes routes;
  Tensor scales;
  {
    // In 16 bits, many scores would tie.
    const amp::AutocastScope off({.dtype = DType::kF32});
    const Tensor probabilities = Softmax(Linear(Cast(x, DType::kF32), router_));
    const bool is_biased = choice_bias_.defined();
    routes =
        Route(is_biased ? probabilities.Detach() + choice_bias_.Detach() : probabilities, chosen_);
    scales = Gather(probabilities, -1, routes.choices);
    if (least_total_)
      scales = scales / Maximum(Sum(scales, {-1}, /*keep_dims=*/true), *least_total_);
    if (RoutingRecord* record = RoutingRecord::Current()) {
      record->AddLoad(routes);
      // As in Transformers, that loss counts the choices that there would be without the bias.
      if (record->balances())
        record->AddToLoss(probabilities, is_biased ? Route(probabilities, chosen_) : routes);
    }
  }
  ExpertSet held{.activation = activation_};
  for (const Tensor& weight : weights_) {
    if (ParameterOf(weight).placement.IsOnThisExpertRank()) held.weights.push_back(weight);
  }
  return MixExperts(x, scales, routes, held);
}

Tensor Experts::operator()(const SublayerInput& x) const {
  const ModuleScope scope = Enter();
  const Tensor routed = x.OnAllTokens([&](const Tensor& all) {
    return Reshape(Routed(Reshape(all, {-1, all.dim(-1)})), all.shape());
  });
  return shared_ ? routed + (*shared_)(x) : routed;
}

}  // namespace lockstep::models
