#include "nn/lora.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "nn/module_node.h"

namespace lockstep::nn {

void AddLora(const Module& model, const LoraOptions& options) {
  const Tensors weights = model.Parameters();
  for (const std::string& name : options.train_whole) {
    const auto is_within = [&](const Tensor& weight) {
      return IsWithin(weight.name().substr(0, weight.name().rfind('.')), {name});
    };
    Require(std::ranges::any_of(weights, is_within), "'", Shortened(name),
            "', which is to be trained whole, matches no module with weights");
  }
  const std::set<std::string> targets = LoraTargets(model, options);
  AddAdapters(model, options.train_whole, [&](const ModuleNode& node) {
    return targets.contains(node.path) ? std::optional(options) : std::nullopt;
  });
}

void SetLoraEnabled(const Module& model, bool enabled) {
  for (ModuleNode* node : LinearLayersOf(model)) {
    if (node->linear->adapter) node->linear->adapter->enabled = enabled;
  }
}

}  // namespace lockstep::nn
