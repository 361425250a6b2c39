#include "ops/autodiff/function.h"

#include "ops/autodiff/rule.h"
#include "ops/runtime.h"
#include "ops/scopes.h"

namespace lockstep {
namespace {

void CheckGradients(const Node& node, const Tensors& gradients) {
  Require(gradients.size() == node.inputs.size(), "the backward of '", node.name, "' returned ",
          gradients.size(), " gradients for ", node.inputs.size(), " inputs");
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined() || !node.inputs[i].node) continue;
    Require(gradients[i].shape() == node.input_types[i].shape && IsFloat(gradients[i].dtype()),
            "the backward of '", node.name, "' returned ", gradients[i].type(), " for input ", i,
            ", which is ", node.input_types[i]);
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
  node->rule = [backward = backward, needs = context.needs_gradient, autocast = Context().autocast](
                   const Node& self, const Tensors& gradients, AddDirectly add) {
    FunctionContext restored{{}, needs};
    for (const SavedTensor& saved : self.saved) restored.saved.push_back(saved.Get());
    Tensors filled;
    for (int i = 0; i < gradients.size(); ++i)
      filled.push_back(Backprop{self, {}, gradients, add}.dy(i));
    const ScopedValue casts(Context().autocast, autocast);
    Tensors results = backward(restored, filled);
    CheckGradients(self, results);
    return results;
  };
  return outputs;
}

}  // namespace lockstep
