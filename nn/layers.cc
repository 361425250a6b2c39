#include "nn/layers.h"

#include <cmath>

#include "nn/module_node.h"
#include "ops/state/parameter.h"

namespace lockstep::nn {

Linear::Linear(const Place& place, int64_t in, int64_t out, const LinearOptions& options)
    : Module(place), layout_(options.layout) {
  const Initializer uniform = Uniform(1 / std::sqrt(in));
  weight_ =
      AddParameter("weight", layout_ == WeightLayout::kOutIn ? Shape{out, in} : Shape{in, out},
                   options.initializer ? options.initializer : uniform);
  if (options.bias)
    bias_ = AddParameter("bias", {out}, options.initializer ? Constant(0) : uniform);
  MutableParameterOf(weight_).input_axis = layout_ == WeightLayout::kOutIn ? 1 : 0;
  NodeOf(*this).linear = {weight_, layout_, options.is_output};
}

Tensor Linear::operator()(const Tensor& x) const {
  const ModuleScope scope = Enter();
  Tensor y = lockstep::Linear(x, weight_, bias_, layout_);
  const std::optional<Adapter>& adapter = NodeOf(*this).linear->adapter;
  return adapter && adapter->enabled ? y + (*adapter)(x, training()) : y;
}

Embedding::Embedding(const Place& place, int64_t count, int64_t width, Initializer initializer)
    : Module(place), weight_(AddParameter("weight", {count, width}, std::move(initializer))) {}

Tensor Embedding::operator()(const Tensor& ids) const {
  const ModuleScope scope = Enter();
  return lockstep::Embedding(weight_, ids);
}

LayerNorm::LayerNorm(const Place& place, int64_t width, double epsilon)
    : Module(place),
      epsilon_(epsilon),
      weight_(AddParameter("weight", {width}, Constant(1))),
      bias_(AddParameter("bias", {width}, Constant(0))) {}

Tensor LayerNorm::operator()(const Tensor& x) const {
  const ModuleScope scope = Enter();
  return lockstep::LayerNorm(x, weight_, bias_, epsilon_);
}

RmsNorm::RmsNorm(const Place& place, int64_t width, double epsilon)
    : Module(place), epsilon_(epsilon), weight_(AddParameter("weight", {width}, Constant(1))) {}

Tensor RmsNorm::operator()(const Tensor& x) const {
  const ModuleScope scope = Enter();
  return lockstep::RmsNorm(x, weight_, epsilon_);
}

Tensor Dropout::operator()(const Tensor& x) const {
  const ModuleScope scope = Enter();
  return lockstep::Dropout(x, training() ? rate_ : 0);
}

}  // namespace lockstep::nn
