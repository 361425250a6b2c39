// One layer's LoRA adapter, and the steps of AddLora, for the framework's own use.
#pragma once

#include <optional>
#include <set>

#include "nn/lora.h"
#include "nn/tensor_parallel.h"

namespace lockstep::nn {

struct LinearLayer;

inline constexpr int64_t kMaxLoraRank = 1 << 16;

struct Adapter {
  // What it adds to the layer's output.
  Tensor operator()(const Tensor& x, bool training) const;

  Tensor a;
  Tensor b;
  double scale;
  double dropout;
  bool enabled = true;
};

// True if `path` is one of `names`, or ends in a dot and one.
bool IsNamedBy(std::string_view path, const std::vector<std::string>& names);

// True if the module or parameter at `path` is, or lies within, a module that `names` name.
bool IsWithin(std::string_view path, const std::vector<std::string>& names);

// The paths of the modules that `options` give an adapter. Throws for a name that matches none.
std::set<std::string> LoraTargets(const Module& model, const LoraOptions& options);

// Gives an adapter to each module for which `choose` has options, of which it reads the numbers.
// Freezes all other weights outside `train_whole`.
void AddAdapters(const Module& model, const std::vector<std::string>& train_whole,
                 const std::function<std::optional<LoraOptions>(const ModuleNode&)>& choose);

// The paths of the layers that have an adapter, and the adapters' weights.
std::set<std::string> AdaptedLayers(const Module& model);
Tensors AdapterWeights(const Module& model);

// `plan`, and the cuts that make each adapter follow its layer.
TensorPlan WithAdapterCuts(const Module& model, const TensorPlan& plan);

// What merging its adapter adds to the layer's weight.
Tensor WeightChange(const LinearLayer& layer);

}  // namespace lockstep::nn
