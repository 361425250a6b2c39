#include "models/transformer/layer_maker.h"

#include <algorithm>

#include "amp/autocast.h"

namespace lockstep::models {
namespace {

class OffsetRmsNorm : public nn::Module {
 public:
  OffsetRmsNorm(const nn::Place& place, int64_t width, double epsilon)
      : Module(place),
        epsilon_(epsilon),
        weight_(AddParameter("weight", {width}, nn::Constant(0))) {}

  Tensor operator()(const Tensor& x) const {
    const ModuleScope scope = Enter();
    return RmsNorm(x, Scale(), epsilon_);
  }

 private:
  // In 16 bits, the sum would lose a small weight.
  Tensor Scale() const {
    const amp::AutocastScope off({.dtype = DType::kF32});
    return weight_ + 1;
  }

  double epsilon_;
  Tensor weight_;
};

class UnbiasedLayerNorm : public nn::Module {
 public:
  UnbiasedLayerNorm(const nn::Place& place, int64_t width, double epsilon)
      : Module(place),
        epsilon_(epsilon),
        weight_(AddParameter("weight", {width}, nn::Constant(1))) {}

  Tensor operator()(const Tensor& x) const {
    const ModuleScope scope = Enter();
    return LayerNorm(x, weight_, /*bias=*/{}, epsilon_);
  }

 private:
  double epsilon_;
  Tensor weight_;
};

}  // namespace

LayerMaker::LayerMaker(const nn::Place& place, const TransformerSpec& spec)
    : Module(place), place_(place), spec_(&spec) {}

LayerMaker LayerMaker::Within(const ModuleSpec& module) const {
  LayerMaker inner(module.name.empty() ? place_ : Child(module.name), *spec_);
  inner.plan_ = plan_;
  inner.options_ = {.bias = module.bias, .layout = module.layout};
  inner.unbiased_ = module.unbiased;
  std::map<std::string, nn::Place> by_name;  // One dropout layer may be called in two places.
  for (const auto& [layer, name] : module.layers) {
    if (!by_name.contains(name)) by_name.emplace(name, inner.Child(name));
    inner.places_.emplace(layer, by_name.at(name));
  }
  return inner;
}

const nn::Place& LayerMaker::PlaceOf(Layer layer) const {
  Require(Has(layer), ErrorKind::kInternal, "the family has no name for layer ",
          static_cast<int>(layer), " of '", path(), "'");
  return places_.at(layer);
}

bool LayerMaker::HasBias(Layer layer) const {
  return options_.bias && std::ranges::count(unbiased_, layer) == 0;
}

nn::Initializer LayerMaker::InitializerOf(Layer layer, int64_t fan_in) const {
  return nn::Normal(spec_->deviation(layer, fan_in));
}

LayerFunction LayerMaker::Norm(Layer layer) const {
  if (!Has(layer)) return std::identity();
  const bool over_heads = layer == Layer::kQueryNorm || layer == Layer::kKeyNorm;
  const int64_t width = over_heads ? spec_->head_width : spec_->width;
  if (spec_->norm == NormKind::kRmsNorm)
    return nn::RmsNorm(PlaceOf(layer), width, spec_->norm_epsilon);
  if (spec_->norm == NormKind::kOffsetRmsNorm)
    return OffsetRmsNorm(PlaceOf(layer), width, spec_->norm_epsilon);
  if (spec_->norm == NormKind::kUnbiasedLayerNorm)
    return UnbiasedLayerNorm(PlaceOf(layer), width, spec_->norm_epsilon);
  return nn::LayerNorm(PlaceOf(layer), width, spec_->norm_epsilon);
}

LayerFunction LayerMaker::Dropout(Layer layer, double rate) const {
  if (!Has(layer)) return std::identity();
  return nn::Dropout(PlaceOf(layer), rate);
}

nn::Embedding LayerMaker::Table(Layer layer, int64_t count, int64_t width) const {
  return {PlaceOf(layer), count, width, InitializerOf(layer, spec_->width)};
}

nn::Linear LayerMaker::Dense(Layer layer, int64_t in, int64_t out) const {
  nn::LinearOptions options = options_;
  options.bias = HasBias(layer);
  options.initializer = InitializerOf(layer, in);
  options.is_output = layer == Layer::kVocabulary;
  return {PlaceOf(layer), in, out, options};
}

nn::Linear LayerMaker::ColumnParallel(Layer layer, int64_t in, int64_t out, int64_t heads,
                                      int64_t sections) const {
  nn::Linear linear = Dense(layer, in, out);
  Shard(linear.weight(), OutputAxis(), heads, sections);
  if (HasBias(layer)) Shard(linear.bias(), 0, heads, sections);
  return linear;
}

nn::Linear LayerMaker::RowParallel(Layer layer, int64_t in, int64_t out, int64_t heads) const {
  nn::Linear linear = Dense(layer, in, out);
  Shard(linear.weight(), 1 - OutputAxis(), heads);
  return linear;
}

void LayerMaker::Shard(const Tensor& weight, int axis, int64_t heads, int64_t sections) const {
  plan_->push_back({weight.name(), axis, heads, sections});
}

}  // namespace lockstep::models
