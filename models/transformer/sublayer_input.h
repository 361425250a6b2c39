// The input of attention or an MLP. Under sequence parallelism, each tensor rank holds a run of the
// residual stream's tokens, and the layers that those ranks divide need all the runs.
#pragma once

#include "ops/placement/token_runs.h"
#include "ops/recompute.h"

namespace lockstep::models {

// While it lives, ops take the tokens of all tensor ranks.
class [[nodiscard]] SublayerInput {
 public:
  explicit SublayerInput(Tensor x)
      : x_(std::move(x)),
        own_(Context().token_runs),
        shared_(own_ && own_->over == distributed::Axis::kTensor ? own_->outer : own_),
        scope_(shared_) {}

  // `layers` of the input. The backward pass gathers that again, so that no rank keeps it.
  Tensors Project(const std::function<Tensors(const Tensor& x)>& layers) const {
    if (own_ == shared_) return layers(x_);
    return Recompute([&](const Tensors& in) { return layers(GatherRuns(in[0], own_, shared_)); },
                     {x_});
  }

  // `layer` of the tokens of all context and tensor ranks, each of which computes all of it.
  Tensor OnAllTokens(const std::function<Tensor(const Tensor& x)>& layer) const {
    const TokenRunScope none(nullptr);
    return TakeRun(layer(GatherRuns(x_, own_)), shared_);
  }

  // This rank's run of the sublayer's result.
  Tensor OwnRun(const Tensor& result) const { return TakeRun(result, own_, shared_); }

 private:
  Tensor x_;
  SharedRuns own_;
  SharedRuns shared_;
  TokenRunScope scope_;
};

}  // namespace lockstep::models
