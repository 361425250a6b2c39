// Sums gradients over the data-parallel ranks. The eager reducer and the static pass both call
// this.
#pragma once

#include <map>

#include "ops/autodiff/autodiff.h"
#include "ops/autodiff/graph.h"

namespace lockstep {

// In eager mode, takes the gradients of a DataParallel's weights from the backward walk.
class Reducer {
 public:
  virtual ~Reducer() = default;

  virtual int stage() const = 0;

  virtual void BeginWalk(const std::map<const Node*, int64_t>& uses, GradientSum sum) = 0;

  // In place of applying `op`, which accumulates.
  virtual void Add(const Node& leaf, const OpDef& op, const Tensors& inputs,
                   const Attrs& attrs) = 0;
  virtual void EndWalk() = 0;

  // Before an update. Reduces if no walk has.
  virtual void Finish() = 0;
};

// Takes complete sums, and starts their transfers a bucket at a time. From stage 2 on, they are the
// rank's shards.
class SumBuckets {
 public:
  explicit SumBuckets(int stage) : stage_(stage) {}

  void Add(const Tensor& sum, const Tensor& status, const std::string& name);

  // Sends the rest and the statuses, and waits. A rank then has the totals: whole at stage 0, and
  // otherwise in its shard.
  void Finish();

 private:
  void Send();

  int stage_;
  Tensors sums_;
  Tensors statuses_;
  int64_t elements_ = 0;
  std::string name_;
};

// From stage 2 on, takes each micro-batch's gradients, and sends them to the shards' owners a
// bucket at a time.
class GradientBuckets {
 public:
  // What accumulate_gradient takes, but with the shard of the sum.
  void Add(const Tensors& inputs, const Attrs& attrs, const std::string& name);
  void Send();

 private:
  Tensors inputs_;
  Shape terms_;
  int64_t elements_ = 0;
  Attrs attrs_;
};

// Sums the gradient of a weight that several pipeline ranks hold.
void SumOverStages(const Accumulator& gradient, const std::vector<int>& holders,
                   const std::string& name);

// The inputs with which an op works on the rank's shard alone: those that it takes elementwise and
// that are not `split` become windows.
Tensors OnOwnShard(const OpDef& op, Tensors inputs, uint32_t split);

}  // namespace lockstep
