// The backward walk, which both modes run.
//
// Nodes go from the newest to the oldest, and the gradients that reach a value add up as they
// arrive. So the order of every sum follows from the order of the forward pass alone.
#include "ops/autodiff/walk.h"

#include <map>
#include <set>

#include "core/scoped.h"
#include "ops/autodiff/autodiff.h"
#include "ops/core/runtime.h"
#include "ops/core/storage.h"
#include "ops/ops.h"
#include "ops/scopes.h"

namespace lockstep {
namespace {

struct NewestFirst {
  bool operator()(const std::shared_ptr<Node>& a, const std::shared_ptr<Node>& b) const {
    return a->sequence > b->sequence;
  }
};

template <typename T>
using NodeMap = std::map<std::shared_ptr<Node>, T, NewestFirst>;

Tensor Conform(Tensor gradient, const TensorType& type) {
  if (gradient.shape() != type.shape) gradient = Reshape(gradient, type.shape);
  return Cast(gradient, type.dtype);
}

Tensor RunHooks(const Node& node, int output, Tensor gradient) {
  for (const auto& [index, hook] : node.hooks) {
    if (index != output) continue;
    Require(!CurrentRuntime().tracing(), "the gradient hook on '", node.name,
            "' is host code and cannot be traced; use a Function, or eager mode");
    const TensorType& type = node.output_types[output];
    const Tensor changed = hook(Conform(gradient, {gradient.dtype(), type.shape}));
    if (!changed.defined()) continue;
    Require(changed.shape() == type.shape && IsFloat(changed.dtype()), "a gradient hook on ", type,
            " returned ", changed.type());
    gradient = node.is_leaf() ? changed : Cast(changed, type.dtype);
  }
  return gradient;
}

class Walk {
 public:
  // Sends the leaves' gradients to `sink`, unless that is null. Keeps those of the `wanted` nodes.
  Walk(GradientSink* sink, NodeMap<Tensors> wanted) : sink_(sink), wanted_(std::move(wanted)) {}

  NodeMap<Tensors> Run(const Tensor& loss, const Tensor& factor = {}) {
    Require(NumElements(loss.shape()) == 1, "a loss must have one element, not ", loss.type(),
            "; Sum it or take its Mean");
    Require(loss.requires_grad(),
            "the loss depends on no tensor that requires a gradient; every weight is frozen, or it "
            "was computed in a NoGradScope");
    RequireReplicated("the loss", loss);
    const NoGradScope no_grad;
    const LocalScope local;  // The forward pass put the collectives on the tape.
    const ScopedValue role(Context().role, Role::kBackward);
    const ScopedValue no_casts(Context().autocast, nullptr);  // The forward pass chose the dtypes.
    CountUses(EdgeOf(loss));
    Send(EdgeOf(loss), factor.defined() ? factor : Ones(loss.shape(), loss.dtype()));
    while (!pending_.empty()) {
      auto next = pending_.extract(pending_.begin());
      Visit(next.key(), std::move(next.mapped()));
    }
    if (sink_) sink_->End();
    return std::move(wanted_);
  }

 private:
  // Where a gradient for `edge` really goes.
  Edge Destination(const Edge& edge) const {
    const Node& node = *edge.node;
    const bool skips = node.forwards_to_leaf && node.hooks.empty() && !wanted_.contains(edge.node);
    return skips ? Destination(node.inputs[0]) : edge;
  }

  // Also refuses a freed graph before anything is added.
  void CountUses(const Edge& root) {
    std::vector<const Edge*> edges = {&root};
    std::set<const Node*> seen;
    while (!edges.empty()) {
      const std::shared_ptr<Node> node = Destination(*edges.back()).node;
      edges.pop_back();
      if (node->is_leaf()) {
        Require(!node->outdated, "the forward pass used '", node->name,
                "' before it was cut among the tensor ranks; call Parallelize first");
        ++uses_[node];
      } else if (seen.insert(node.get()).second) {
        Require(node->rule != nullptr, "an earlier backward pass freed the graph at '", node->name,
                "'; run the forward pass again, or Detach what is carried between steps");
        for (const Edge& input : node->inputs) {
          if (input.node) edges.push_back(&input);
        }
      }
    }
    if (sink_) sink_->Begin({uses_.begin(), uses_.end()});
  }

  void Send(const Edge& edge, Tensor gradient) {
    const auto [node, output] = Destination(edge);
    if (node->is_leaf()) {
      gradient = RunHooks(*node, 0, gradient);
      if (sink_) sink_->Add(node, {Addend::kWhole, {gradient}});
      if (!wanted_.contains(node)) return;
    }
    gradient = Conform(gradient, node->output_types[output]);
    if (node->passes_each && node->hooks.empty() && !wanted_.contains(node)) {
      const auto never = [](int, const Addend&) { return false; };
      return Send(node->inputs[0], node->rule(*node, {std::move(gradient)}, never)[0]);
    }
    Tensors& sums = pending_.try_emplace(node, node->output_types.size()).first->second;
    sums[output] = sums[output].defined() ? sums[output] + gradient : gradient;
  }

  // False if the gradient is needed as a tensor, as it is by a hook.
  bool Add(const Edge& edge, const Addend& addend) {
    const std::shared_ptr<Node> node = Destination(edge).node;
    return sink_ && node->is_leaf() && node->hooks.empty() && !wanted_.contains(node) &&
           sink_->Add(node, addend);
  }

  void Visit(const std::shared_ptr<Node>& node, Tensors gradients) {
    const ModuleScope module(node->module);
    const ScopedValue stage(Context().stage, node->stage);
    const ScopedValue runs(Context().token_runs, node->token_runs);
    for (int i = 0; i < gradients.size() && !node->is_leaf(); ++i) {
      if (gradients[i].defined()) gradients[i] = RunHooks(*node, i, gradients[i]);
    }
    if (const auto found = wanted_.find(node); found != wanted_.end()) found->second = gradients;
    if (node->is_leaf()) return;
    const auto add = [&](int input, const Addend& addend) {
      return Add(node->inputs[input], addend);
    };
    Tensors results = std::exchange(node->rule, nullptr)(*node, gradients, add);
    node->saved.clear();
    gradients.clear();
    for (size_t i = 0; i < results.size(); ++i) {
      if (node->inputs[i].node && results[i].defined())
        Send(node->inputs[i], std::move(results[i]));
    }
  }

  GradientSink* const sink_;
  NodeMap<Tensors> wanted_;
  NodeMap<int64_t> uses_;
  NodeMap<Tensors> pending_;  // The running sum for each output.
};

}  // namespace

void WalkBackward(const Tensor& loss, const Tensor& factor, GradientSink& sink) {
  Walk(&sink, {}).Run(loss, factor);
}

Tensors Gradients(const Tensor& loss, const Tensors& inputs) {
  NodeMap<Tensors> wanted;
  for (const Tensor& input : inputs) {
    Require(input.requires_grad(), "Gradients: the input ", input.type(),
            " does not require a gradient; call set_requires_grad before the forward pass");
    wanted[EdgeOf(input).node] = {};
  }
  wanted = Walk(nullptr, std::move(wanted)).Run(loss);
  Tensors gradients;
  for (const Tensor& input : inputs) {
    const auto [node, output] = EdgeOf(input);
    const Tensors& found = wanted[node];
    const bool reached = !found.empty() && found[output].defined();
    gradients.push_back(WithPlacements(
        reached ? found[output] : Zeros(input.shape(), input.dtype()), input.impl().placements));
  }
  return gradients;
}

}  // namespace lockstep
