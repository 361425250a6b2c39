// Modules: named trees of parameters.
//
//   class Mlp : public nn::Module {
//    public:
//     explicit Mlp(const nn::Place& place) : Module(place) {}
//     Tensor operator()(const Tensor& x) const { return down_(Relu(up_(x))); }
//
//    private:
//     nn::Linear up_{Child("up"), 4, 16};
//     nn::Linear down_{Child("down"), 16, 1};
//   };
//   Mlp model(nn::Root(/*seed=*/42));
//
// A parameter's initial values follow from the seed, its full name and the element alone.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ops/scopes.h"
#include "ops/tensor.h"

namespace lockstep::nn {

// Gives the initial value of a parameter's element from the parameter's key.
using Initializer = std::function<float(uint64_t key, int64_t element)>;

Initializer Constant(float value);
Initializer Normal(double deviation);
Initializer Uniform(double bound);  // From -bound to bound.

struct ModuleNode;
struct ParallelPlan;

// Where a new module goes: under a parent, or at the root of a new tree.
class Place {
 private:
  friend class Module;
  friend Place Root(uint64_t seed);

  Place() = default;

  std::shared_ptr<ModuleNode> node_;
};

Place Root(uint64_t seed);

// A handle, like Tensor: a copy shares the parameters.
class Module {
 public:
  explicit Module(const Place& place) : node_(place.node_) {}

  // The names from the root down, joined by dots.
  const std::string& path() const;

  // This module's and its descendants', in the order that they were added. Tensor::name gives each
  // one's full name.
  Tensors Parameters() const;
  Tensors TrainableParameters() const;  // Those that are not frozen.

  // These apply to the descendants too. A module starts in training, with nothing frozen.
  void SetTraining(bool training) const;
  void SetFrozen(bool frozen) const;
  void SetRecompute(bool recompute) const;  // See AsBlock.

  bool training() const;

 protected:
  // `name` may have several parts, as in "layers.3".
  Place Child(std::string_view name) const;

  // An f32 parameter. Its memory is allocated and initialised when it is first used.
  Tensor AddParameter(std::string_view name, const Shape& shape, Initializer initializer) const;

  // Begin a forward pass with `const ModuleScope scope = Enter();`, so that errors and programs
  // name this module.
  ModuleScope Enter() const { return ModuleScope(path()); }

  // Returns compute(), under Recompute if this module is set to.
  Tensor AsBlock(const std::function<Tensor()>& compute) const;

 private:
  friend ModuleNode& NodeOf(const Module& module);
  friend std::vector<std::string> Parallelize(const Module& model, const ParallelPlan& plan);

  // Has `object` live as long as the module does.
  void Keep(std::shared_ptr<const void> object) const;

  std::shared_ptr<ModuleNode> node_;
};

}  // namespace lockstep::nn
