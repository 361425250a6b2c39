#include "nn/adapter.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "core/error.h"
#include "core/text.h"
#include "nn/leaves.h"
#include "nn/module_node.h"
#include "ops/recompute.h"
#include "ops/state/parameter.h"

namespace lockstep::nn {
namespace {

using ModuleNames = std::vector<std::string>;

std::string LinearLayerNames(const Module& model) {
  std::set<std::string> names;
  for (const ModuleNode* layer : LinearLayersOf(model))
    names.insert(layer->path.substr(layer->path.rfind('.') + 1));
  return names.empty() ? "the model has no linear layer"
                       : "the linear layers are " + absl::StrJoin(names, ", ");
}

ModuleNames QueriesAndValues(const Module& model) {
  const std::vector<ModuleNode*> layers = LinearLayersOf(model);
  const auto exists = [&](const std::string& name) {
    return std::ranges::any_of(layers,
                               [&](const ModuleNode* one) { return IsNamedBy(one->path, {name}); });
  };
  for (const ModuleNames& names : {ModuleNames{"q_proj", "v_proj"},
                                   {"c_attn"},
                                   ModuleNames{"query", "value"},
                                   ModuleNames{"q", "v"},
                                   ModuleNames{"q_lin", "v_lin"},
                                   {"Wqkv"}}) {
    if (std::ranges::all_of(names, exists)) return names;
  }
  Fail("LoRA needs its targets named, or ", kAllLinear, "; ", LinearLayerNames(model));
}

void CheckNumbers(const LoraOptions& options) {
  Require(options.rank >= 1 && options.rank <= kMaxLoraRank, "LoRA's rank must be from 1 to ",
          kMaxLoraRank, ", not ", options.rank);
  Require(std::isfinite(static_cast<float>(options.alpha)), "LoRA's alpha must be finite");
  Require(options.dropout >= 0 && options.dropout < 1,
          "LoRA's dropout must be at least 0 and below 1, not ", options.dropout);
}

void GiveAdapter(ModuleNode& node, const LoraOptions& options) {
  LinearLayer& layer = *node.linear;
  const int64_t out = layer.weight.dim(layer.OutputAxis()).value();
  const int64_t in = layer.weight.dim(1 - layer.OutputAxis()).value();
  const auto rank = static_cast<double>(options.rank);
  layer.adapter = {
      .a = node.AddParameter("lora_A.weight", {options.rank, in}, Uniform(1 / std::sqrt(in))),
      .b = node.AddParameter("lora_B.weight", {out, options.rank}, Constant(0)),
      .scale = options.alpha / (options.rank_stabilized ? std::sqrt(rank) : rank),
      .dropout = options.dropout};
  if (std::optional<AxisLeaves> leaves = ParameterOf(layer.weight).placement.leaves) {
    const bool cuts_outputs = leaves->axis == layer.OutputAxis();
    leaves->axis = cuts_outputs ? 0 : 1;
    MutableParameterOf(cuts_outputs ? layer.adapter->b : layer.adapter->a).placement.leaves =
        leaves;
  }
}

}  // namespace

Tensor Adapter::operator()(const Tensor& x, bool training) const {
  const auto narrow = [&](const Tensors& in) -> Tensors {
    return {lockstep::Linear(lockstep::Dropout(in[0], training ? dropout : 0), a)};
  };
  // Backward draws the mask again, so that layers with one input do not each keep a copy of it.
  const Tensors narrowed = training && dropout > 0 ? Recompute(narrow, {x}) : narrow({x});
  // The scale meets the narrow value, where it costs least.
  return lockstep::Linear(narrowed[0] * scale, b);
}

bool IsNamedBy(std::string_view path, const std::vector<std::string>& names) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    return path.ends_with(name) &&
           (path.size() == name.size() || path[path.size() - name.size() - 1] == '.');
  });
}

bool IsWithin(std::string_view path, const std::vector<std::string>& names) {
  const std::string dotted = absl::StrCat(".", path, ".");
  return std::ranges::any_of(names, [&](const std::string& name) {
    return absl::StrContains(dotted, absl::StrCat(".", name, "."));
  });
}

std::set<std::string> LoraTargets(const Module& model, const LoraOptions& options) {
  std::set<std::string> paths;
  for (const std::string& name :
       options.targets.empty() ? QueriesAndValues(model) : options.targets) {
    bool found = false;
    NodeOf(model).Visit([&](const ModuleNode& node) {
      const bool named = name == kAllLinear ? node.linear && !node.linear->is_output
                                            : IsNamedBy(node.path, {name});
      if (!named || IsWithin(node.path, options.train_whole)) return;
      found = true;
      paths.insert(node.path);
    });
    Require(found, "the LoRA target '", Shortened(name), "' matches no layer",
            options.train_whole.empty() ? "" : " that is not trained whole", "; ",
            LinearLayerNames(model));
  }
  return paths;
}

void AddAdapters(const Module& model, const std::vector<std::string>& train_whole,
                 const std::function<std::optional<LoraOptions>(const ModuleNode&)>& choose) {
  Require(AdaptedLayers(model).empty(), "the model already has a LoRA adapter");
  const Tensors weights = model.Parameters();
  for (const Tensor& weight : weights) {
    Require(IsWhole(weight) && ParameterOf(weight).zero_stage == kNotParallel &&
                ParameterOf(weight).placement.stages.empty(),
            "add LoRA before Parallelize");
  }
  std::vector<std::pair<ModuleNode*, LoraOptions>> chosen;
  NodeOf(model).Visit([&](ModuleNode& node) {
    std::optional<LoraOptions> options =
        IsWithin(node.path, train_whole) ? std::nullopt : choose(node);
    if (!options) return;
    if (!node.linear) {
      Fail("the LoRA target '", node.path, "' is not a linear layer with a weight of its own; ",
           LinearLayerNames(model));
    }
    CheckNumbers(*options);
    chosen.emplace_back(&node, *std::move(options));
  });
  Require(!chosen.empty(), "LoRA's targets match no layer; ", LinearLayerNames(model));
  for (const Tensor& weight : weights) {
    if (!IsWithin(weight.name(), train_whole)) weight.set_requires_grad(false);
  }
  for (const auto& [node, options] : chosen) GiveAdapter(*node, options);
}

std::set<std::string> AdaptedLayers(const Module& model) {
  std::set<std::string> paths;
  for (const ModuleNode* node : LinearLayersOf(model)) {
    if (node->linear->adapter) paths.insert(node->path);
  }
  return paths;
}

Tensors AdapterWeights(const Module& model) {
  Tensors weights;
  for (const ModuleNode* node : LinearLayersOf(model)) {
    if (const std::optional<Adapter>& adapter = node->linear->adapter)
      weights.insert(weights.end(), {adapter->a, adapter->b});
  }
  return weights;
}

// The matrix on the side of the cut is cut alike, so the ranks exchange only the narrow value.
TensorPlan WithAdapterCuts(const Module& model, const TensorPlan& plan) {
  TensorPlan cuts;
  for (const ModuleNode* node : LinearLayersOf(model)) {
    const LinearLayer& layer = *node->linear;
    if (!layer.adapter) continue;
    const Cut* cut = CutOf(layer.weight, plan);
    if (cut == nullptr) continue;
    const bool cuts_outputs = cut->axis == layer.OutputAxis();
    cuts.push_back({(cuts_outputs ? layer.adapter->b : layer.adapter->a).name(),
                    cuts_outputs ? 0 : 1, cut->heads, cut->sections});
  }
  cuts.insert(cuts.end(), plan.begin(), plan.end());
  return cuts;
}

Tensor WeightChange(const LinearLayer& layer) {
  const NoGradScope no_grad;
  const Adapter& adapter = layer.adapter.value();
  const Tensor b = adapter.b * adapter.scale;
  return layer.layout == WeightLayout::kOutIn ? MatMul(b, adapter.a)
                                              : lockstep::Linear(Transpose(adapter.a), b);
}

}  // namespace lockstep::nn
