#include "nn/module.h"

#include <set>
#include <variant>

#include "core/error.h"
#include "core/random.h"
#include "core/threads.h"
#include "ops/recompute.h"
#include "ops/storage.h"

namespace lockstep::nn {

struct ModuleNode {
  // Claims a name in the tree.
  std::string PathOf(std::string_view name) const {
    const std::string full = path.empty() ? std::string(name) : absl::StrCat(path, ".", name);
    Require(!name.empty(), "a child or parameter of '", path, "' has no name");
    Require(names->insert(full).second, "two modules or parameters are named '", full, "'");
    return full;
  }

  void Visit(const std::function<void(ModuleNode&)>& on_module,
             const std::function<void(const Tensor&)>& on_parameter) {
    on_module(*this);
    for (const auto& member : members) {
      if (const auto* parameter = std::get_if<Tensor>(&member)) {
        on_parameter(*parameter);
      } else {
        std::get<std::shared_ptr<ModuleNode>>(member)->Visit(on_module, on_parameter);
      }
    }
  }

  uint64_t seed;
  std::shared_ptr<std::set<std::string>> names;
  std::string path;
  bool training = true;
  bool recompute = false;
  std::vector<std::variant<Tensor, std::shared_ptr<ModuleNode>>> members;
};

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

void Module::SetTraining(bool training) const {
  node_->Visit([&](ModuleNode& node) { node.training = training; }, [](const Tensor&) {});
}

void Module::SetFrozen(bool frozen) const {
  for (const Tensor& parameter : Parameters()) parameter.set_requires_grad(!frozen);
}

void Module::SetRecompute(bool recompute) const {
  node_->Visit([&](ModuleNode& node) { node.recompute = recompute; }, [](const Tensor&) {});
}

Tensor Module::AsBlock(const std::function<Tensor()>& compute) const {
  if (!node_->recompute) return compute();
  return Recompute([&](const Tensors&) { return Tensors{compute()}; }, {})[0];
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
  const std::string full_name = node_->PathOf(name);
  const auto fill = [key = FoldKey(FoldKey(node_->seed, "weights"), full_name),
                     size = NumElements(shape).value(),
                     initializer = std::move(initializer)](void* data) {
    ParallelFor(size, 8, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) static_cast<float*>(data)[i] = initializer(key, i);
    });
  };
  Tensor parameter = NewState(full_name, StateKind::kParameter, {DType::kF32, shape}, fill);
  parameter.set_requires_grad(true);
  node_->members.emplace_back(parameter);
  return parameter;
}

}  // namespace lockstep::nn
