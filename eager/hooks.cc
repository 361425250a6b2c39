#include "eager/hooks.h"

#include "ops/autodiff/graph.h"
#include "ops/core/runtime.h"
#include "ops/core/storage.h"

namespace lockstep {

void AddGradientHook(const Tensor& tensor, std::function<Tensor(const Tensor&)> hook) {
  Require(!CurrentRuntime().tracing(),
          "a gradient hook is host code and cannot be traced; use a Function, or eager mode");
  Require(tensor.requires_grad(), "AddGradientHook: ", tensor.type(),
          " does not require a gradient");
  const Edge edge = EdgeOf(tensor);
  const auto placed = [hook = std::move(hook),
                       placements = tensor.impl().placements](const Tensor& gradient) {
    const LocalScope follow_placements(false);
    Tensor changed = hook(WithPlacements(gradient, placements));
    if (changed.defined()) CheckGradientPlacement("a gradient hook", changed, placements);
    return changed;
  };
  edge.node->hooks.emplace_back(edge.output, placed);
}

void RemoveGradientHooks(const Tensor& tensor) {
  const TensorImpl& impl = tensor.impl();
  if (impl.node == nullptr) return;
  std::erase_if(impl.node->hooks, [&](const auto& entry) { return entry.first == impl.output; });
}

}  // namespace lockstep
