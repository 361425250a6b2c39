// What is behind a Module. Private to the framework.
#pragma once

#include <optional>
#include <set>
#include <variant>

#include "nn/adapter.h"
#include "nn/module.h"
#include "ops/ops.h"

namespace lockstep::nn {

// What a Linear shares with code that walks the tree. Modules are copied, so it lives in the node.
struct LinearLayer {
  int OutputAxis() const { return layout == WeightLayout::kOutIn ? 0 : 1; }

  Tensor weight;
  WeightLayout layout;
  bool is_output;
  std::optional<Adapter> adapter;
};

struct ModuleNode {
  // Claims a name in the tree.
  std::string PathOf(std::string_view name) const;

  Tensor AddParameter(std::string_view name, const Shape& shape, Initializer initializer);

  // On this module and its descendants, in the order that they were added.
  void Visit(const std::function<void(ModuleNode&)>& on_module,
             const std::function<void(const Tensor&)>& on_parameter = nullptr);

  uint64_t seed;
  std::shared_ptr<std::set<std::string>> names;
  std::string path;
  bool training = true;
  bool recompute = false;
  std::vector<std::variant<Tensor, std::shared_ptr<ModuleNode>>> members;
  std::vector<std::shared_ptr<const void>> kept;
  std::optional<LinearLayer> linear;
};

ModuleNode& NodeOf(const Module& module);

// The nodes that have `linear`, at and below `module`.
std::vector<ModuleNode*> LinearLayersOf(const Module& module);

}  // namespace lockstep::nn
