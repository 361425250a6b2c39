// Where autodiff ends: the backward walk says which gradient is for which leaf, and its caller
// decides what becomes of it.
#pragma once

#include <utility>
#include <vector>

#include "ops/autodiff/graph.h"

namespace lockstep {

class GradientSink {
 public:
  virtual ~GradientSink() = default;

  // Before any gradient: each leaf that the walk will reach, the newest first, and how often.
  virtual void Begin(const std::vector<std::pair<std::shared_ptr<Node>, int64_t>>& uses) = 0;

  // May return false unless the addend is whole. The walk then computes the whole gradient.
  virtual bool Add(const std::shared_ptr<Node>& leaf, const Addend& addend) = 0;

  virtual void End() = 0;
};

// Sends `sink` the gradients of `loss`, times `factor` if that is defined. Frees the graph.
void WalkBackward(const Tensor& loss, const Tensor& factor, GradientSink& sink);

}  // namespace lockstep
