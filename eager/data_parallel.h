// Data parallelism and sharding, over the data axis of the process's mesh.
// nn::Parallelize sets them up for a module, and DataParallel for any list of tensors.
//
// The loop, the optimizer and the loss scaler stay as they are, and so does a function that is
// compiled afterwards. Gradients are summed, not averaged: divide the loss by the whole step's
// count.
#pragma once

#include <memory>

#include "core/scoped.h"
#include "distributed/mesh.h"
#include "ops/autodiff/autodiff.h"

namespace lockstep {

struct Node;

struct DataParallelOptions {
  // The ZeRO stage. 1 shards the optimizer's state, 2 the gradients too, and 3 also the weights.
  // From 2 on, all ranks must use the same weights in the same order.
  int sharding_stage = 0;

  // With amp::Level::kO2 at stage 1 or 2: also shards the fp32 weights of matrices. Each rank keeps
  // their whole 16-bit copies.
  bool shard_masters = false;
};

// While it lives, the backward pass of a step's last micro-batch sums the gradients of `weights`
// over the ranks, a bucket at a time as they become ready.
class [[nodiscard]] DataParallel {
 public:
  // Gives all ranks the first one's values.
  explicit DataParallel(const Tensors& weights, const DataParallelOptions& options = {});
  DataParallel(const DataParallel&) = delete;
  DataParallel& operator=(const DataParallel&) = delete;
  ~DataParallel();

 private:
  std::vector<std::shared_ptr<Node>> leaves_;
};

// An eager Backward inside leaves the summing to a later one, to FusedAllReduceGradients or to the
// optimizer's Step.
class [[nodiscard]] NoSyncScope {
 public:
  NoSyncScope();

 private:
  ScopedValue<bool> syncs_;
};

// Sums the gradients over `group`, which is the data axis, with or without a DataParallel. The bits
// are the same either way, and gradients that are already summed are not summed again.
void FusedAllReduceGradients(const Tensors& weights, const distributed::Group& group);

}  // namespace lockstep
