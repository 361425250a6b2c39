#include "ops/autodiff/function.h"

#include "ops/autodiff/rule.h"
#include "ops/core/runtime.h"
#include "ops/core/storage.h"
#include "ops/scopes.h"

namespace lockstep {
namespace {

std::vector<Placements> PlacementsOf(const Tensors& tensors) {
  std::vector<Placements> all;
  for (const Tensor& x : tensors) all.push_back(x.defined() ? x.impl().placements : Placements());
  return all;
}

void CheckGradients(const Node& node, const Tensors& gradients,
                    const std::vector<Placements>& inputs) {
  Require(gradients.size() == node.inputs.size(), "the backward of '", node.name, "' returned ",
          gradients.size(), " gradients for ", node.inputs.size(), " inputs");
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined() || !node.inputs[i].node) continue;
    Require(gradients[i].shape() == node.input_types[i].shape && IsFloat(gradients[i].dtype()),
            "the backward of '", node.name, "' returned ", gradients[i].type(), " for input ", i,
            ", which is ", node.input_types[i]);
    CheckGradientPlacement("the backward of '" + node.name + "'", gradients[i], inputs[i]);
  }
}

}  // namespace

Tensors Function::operator()(const Tensors& inputs) const {
  Require(forward && backward, "the function '", name, "' needs a forward and a backward");
  const bool records = NeedsNode(inputs);
  FunctionContext context;
  for (const Tensor& input : inputs) {
    context.needs_gradient.push_back(records && input.defined() && input.requires_grad());
  }
  Tensors outputs;
  {
    const NoGradScope no_grad;
    // An output may be an input, which must keep its own place in the graph.
    for (const Tensor& output : forward(context, inputs)) outputs.push_back(output.Detach());
  }
  if (!records) return outputs;
  const std::shared_ptr<Node> node = Connect(name, inputs, outputs);
  for (const Tensor& tensor : context.saved) node->saved.emplace_back(tensor);
  node->rule = [backward = backward, needs = context.needs_gradient, autocast = Context().autocast,
                of_inputs = PlacementsOf(inputs), of_saved = PlacementsOf(context.saved),
                of_outputs = PlacementsOf(outputs)](const Node& self, const Tensors& gradients,
                                                    AddDirectly add) {
    FunctionContext restored{{}, needs};
    for (size_t i = 0; i < of_saved.size(); ++i) {
      const Tensor& saved = self.saved[i].Get();
      restored.saved.push_back(saved.defined() ? WithPlacements(saved, of_saved[i]) : saved);
    }
    Tensors filled;
    for (int i = 0; i < gradients.size(); ++i)
      filled.push_back(WithPlacements(Backprop{self, {}, gradients, add}.dy(i), of_outputs[i]));
    const ScopedValue casts(Context().autocast, autocast);
    // Unlike a gradient rule, it is written for whole values, so its ops add their collectives.
    const LocalScope follow_placements(false);
    Tensors results = backward(restored, filled);
    CheckGradients(self, results, of_inputs);
    return results;
  };
  return outputs;
}

}  // namespace lockstep
