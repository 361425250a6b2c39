#include "nn/module.h"

#include "core/error.h"
#include "core/math/random.h"
#include "nn/module_node.h"
#include "ops/recompute.h"
#include "ops/state/origin.h"
#include "ops/state/parameter.h"

namespace lockstep::nn {

std::string ModuleNode::PathOf(std::string_view name) const {
  const std::string full = path.empty() ? std::string(name) : absl::StrCat(path, ".", name);
  Require(!name.empty(), "a child or parameter of '", path, "' has no name");
  Require(names->insert(full).second, "two modules or parameters are named '", full, "'");
  return full;
}

Tensor ModuleNode::AddParameter(std::string_view name, const Shape& shape,
                                Initializer initializer) {
  const std::string full_name = PathOf(name);
  Tensor parameter = NewState(full_name, StateKind::kParameter, {DType::kF32, shape});
  FillFrom(parameter, DType::kF32,
           [key = FoldKey(FoldKey(seed, "weights"), full_name),
            initializer = std::move(initializer)](int64_t start, std::span<float> values) {
             for (float& value : values) value = initializer(key, start++);
           });
  parameter.set_requires_grad(true);
  members.emplace_back(parameter);
  return parameter;
}

void ModuleNode::Visit(const std::function<void(ModuleNode&)>& on_module,
                       const std::function<void(const Tensor&)>& on_parameter) {
  on_module(*this);
  for (const auto& member : members) {
    if (const auto* child = std::get_if<std::shared_ptr<ModuleNode>>(&member)) {
      (*child)->Visit(on_module, on_parameter);
    } else if (on_parameter) {
      on_parameter(std::get<Tensor>(member));
    }
  }
}

ModuleNode& NodeOf(const Module& module) { return *module.node_; }

std::vector<ModuleNode*> LinearLayersOf(const Module& module) {
  std::vector<ModuleNode*> layers;
  NodeOf(module).Visit([&](ModuleNode& node) {
    if (node.linear) layers.push_back(&node);
  });
  return layers;
}

Initializer Constant(float value) {
  return [value](uint64_t, int64_t) { return value; };
}

Initializer Normal(double deviation) {
  return [deviation](uint64_t key, int64_t element) {
    return static_cast<float>(deviation * NormalAt(key, element));
  };
}

Initializer Uniform(double bound) {
  return [bound](uint64_t key, int64_t element) {
    return static_cast<float>(bound * (2 * UniformAt(key, element) - 1));
  };
}

Place Root(uint64_t seed) {
  Place place;
  place.node_ =
      std::make_shared<ModuleNode>(ModuleNode{seed, std::make_shared<std::set<std::string>>()});
  return place;
}

const std::string& Module::path() const { return node_->path; }

bool Module::training() const { return node_->training; }

Tensors Module::Parameters() const {
  Tensors parameters;
  node_->Visit([](ModuleNode&) {},
               [&](const Tensor& parameter) { parameters.push_back(parameter); });
  return parameters;
}

Tensors Module::TrainableParameters() const {
  Tensors parameters = Parameters();
  std::erase_if(parameters, [](const Tensor& parameter) { return !parameter.requires_grad(); });
  return parameters;
}

void Module::SetTraining(bool training) const {
  node_->Visit([&](ModuleNode& node) { node.training = training; });
}

void Module::SetFrozen(bool frozen) const {
  for (const Tensor& parameter : Parameters()) parameter.set_requires_grad(!frozen);
}

void Module::SetRecompute(bool recompute) const {
  node_->Visit([&](ModuleNode& node) { node.recompute = recompute; });
}

Tensor Module::AsBlock(const std::function<Tensor()>& compute) const {
  if (!node_->recompute) return compute();
  return Recompute([&](const Tensors&) { return Tensors{compute()}; }, {})[0];
}

void Module::Keep(std::shared_ptr<const void> object) const {
  node_->kept.push_back(std::move(object));
}

Place Module::Child(std::string_view name) const {
  Place place;
  place.node_ = std::make_shared<ModuleNode>(ModuleNode{
      node_->seed, node_->names, node_->PathOf(name), node_->training, node_->recompute});
  node_->members.emplace_back(place.node_);
  return place;
}

Tensor Module::AddParameter(std::string_view name, const Shape& shape,
                            Initializer initializer) const {
  return node_->AddParameter(name, shape, std::move(initializer));
}

}  // namespace lockstep::nn
