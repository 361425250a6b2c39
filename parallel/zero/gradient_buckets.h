// Sums gradients over the data-parallel ranks. The eager reducer and the static pass both call
// this.
#pragma once

#include "ops/core/op.h"

namespace lockstep {

// Takes complete sums, and starts their transfers a bucket at a time. From ZeRO stage 2 on, they
// are the rank's shards.
class SumBuckets {
 public:
  explicit SumBuckets(int zero_stage) : zero_stage_(zero_stage) {}

  void Add(const Tensor& sum, const Tensor& status, const std::string& name);

  // Sends the rest and the statuses, and waits. A rank then has the totals: whole at ZeRO stage 0,
  // and otherwise in its shard.
  void Finish();

 private:
  void Send(Tensors sums, const std::string& name) const;

  int zero_stage_;
  Tensors sums_;
  Tensors statuses_;
  int64_t elements_ = 0;
  std::string name_;
};

// From ZeRO stage 2 on, takes each micro-batch's gradients, and sends them to the shards' owners a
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

}  // namespace lockstep
