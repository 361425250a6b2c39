#include "ops/autodiff/graph.h"

#include <algorithm>
#include <atomic>

#include "core/memory/chain.h"
#include "ops/autodiff/rule.h"
#include "ops/core/runtime.h"
#include "ops/state/parameter.h"

namespace lockstep {
namespace {

int64_t VersionOf(const Tensor& tensor) { return tensor.defined() ? WriteCount(tensor) : 0; }

bool RequiresGrad(const Tensor& tensor) { return tensor.defined() && tensor.requires_grad(); }

}  // namespace

SavedTensor::SavedTensor(const Tensor& tensor) {
  if (!tensor.defined()) return;
  deferred_ = CurrentRuntime().Defer(tensor);
  if (deferred_) return;
  tensor_ = tensor.Detach();
  version_ = VersionOf(tensor);
}

const Tensor& SavedTensor::Get() const {
  if (deferred_) {
    tensor_ = deferred_();
    deferred_ = nullptr;
  }
  if (VersionOf(tensor_) != version_) {
    Fail("the tensor ", tensor_.name().empty() ? absl::StrCat(tensor_.type()) : tensor_.name(),
         " was overwritten after the forward pass used it; run Backward before the update");
  }
  return tensor_;
}

Node::Node() {
  static std::atomic<int64_t> count = 0;
  sequence = count.fetch_add(1, std::memory_order_relaxed);
}

Node::~Node() { FreeChain(std::move(inputs), &Edge::node); }

Edge EdgeOf(const Tensor& tensor) {
  if (!RequiresGrad(tensor)) return {};
  TensorImpl& impl = tensor.impl();
  if (impl.node == nullptr) {
    impl.node = std::make_shared<Node>();
    impl.node->name = tensor.name().empty() ? "unnamed" : tensor.name();
    impl.node->output_types = {impl.type};
    // Any other leaf, such as a detached weight, has a gradient of its own.
    impl.node->parameter =
        impl.is_parameter ? impl.storage->parameter : std::make_shared<Parameter>();
  }
  return {impl.node, impl.output};
}

bool NeedsNode(const Tensors& inputs) {
  return Context().grad_enabled && std::ranges::any_of(inputs, RequiresGrad);
}

std::shared_ptr<Node> Connect(std::string_view name, const Tensors& inputs,
                              const Tensors& outputs) {
  std::vector<Edge> edges;
  std::ranges::transform(inputs, std::back_inserter(edges), EdgeOf);
  auto node = std::make_shared<Node>();  // After any new leaf, so that its number is higher.
  node->name = name;
  node->module = Context().module;
  node->stage = Context().stage;
  node->token_runs = Context().token_runs;
  node->inputs = std::move(edges);
  for (const Tensor& input : inputs) {
    node->input_types.push_back(input.defined() ? input.type() : TensorType());
  }
  for (const Tensor& output : outputs) {
    if (IsFloat(output.dtype())) {
      TensorImpl& impl = output.impl();
      impl.requires_grad = impl.computed = true;
      impl.node = node;
      impl.output = static_cast<int>(node->output_types.size());
    }
    node->output_types.push_back(output.type());
  }
  return node;
}

void RecordOp(const OpDef& op, const Tensors& inputs, const Attrs& attrs, const Tensors& outputs) {
  if (outputs.empty() || !IsFloat(outputs[0].dtype()) || !NeedsNode(inputs)) return;
  const GradientRule* rule = FindGradientRule(op.name);
  Require(rule != nullptr, "it has no gradient rule; Detach its inputs, or use a NoGradScope");
  const std::shared_ptr<Node> node = Connect(op.name, inputs, outputs);
  node->rule = [rule, attrs](const Node& self, const Tensors& gradients, AddDirectly add) {
    return rule->gradients({self, attrs, gradients, add});
  };
  node->passes_each = rule->passes_each;
  if (rule->forwards) {
    const Node& source = *node->inputs[0].node;
    node->forwards_to_leaf = source.is_leaf() || source.forwards_to_leaf;
  }
  uint32_t saves = 0;
  for (size_t i = 0; i < inputs.size() && !rule->saves.empty(); ++i) {
    if (node->inputs[i].node) saves |= rule->saves[std::min(i, rule->saves.size() - 1)];
  }
  if (saves == 0) return;
  const auto save = [&](const Tensors& tensors, uint32_t chosen) {
    for (const Tensor& tensor : tensors) {
      node->saved.push_back((chosen & 1) != 0 ? SavedTensor(tensor) : SavedTensor());
      chosen >>= 1;
    }
  };
  save(inputs, saves & 0xffff);
  save(outputs, saves >> 16);
}

void CheckWrites(const OpDef& op, const Tensors& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!op.Writes(i) || !inputs[i].defined()) continue;
    Require(!Context().grad_enabled || !inputs[i].requires_grad(),
            "it overwrites a tensor that requires a gradient; do that in a NoGradScope");
    if (op.writes_callers_input) continue;
    Require(inputs[i].impl().storage != nullptr,
            "only a tensor that was made outside the traced function can be overwritten");
    ++inputs[i].impl().storage->version;
  }
}

}  // namespace lockstep
