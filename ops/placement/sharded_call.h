// What a placement rule works with, and the rules that many ops share.
//
// A rule says which axis of each input lines up with the sharded one, and where the outputs lie.
// The collectives of both passes follow from that. A rule decides alike on all ranks and in both
// modes, so all ranks meet the same collectives in the same order.
#pragma once

#include <string_view>
#include <vector>

#include "ops/core/op.h"
#include "ops/placement/value_placement.h"

namespace lockstep {

// One use of an op with a sharded input. It comes before autocast and the op's shape rule.
class ShardedCall {
 public:
  // Runs the op by its rule, or refuses it if it has none.
  static Tensors Dispatch(const OpDef& op, const Tensors& inputs, const Attrs& attrs);

  const OpDef& op() const { return op_; }
  const Tensors& inputs() const { return inputs_; }
  const Tensor& input(size_t i) const { return inputs_[i]; }
  size_t size() const { return inputs_.size(); }
  Attrs& attrs() { return attrs_; }

  // The first sharded input, and its placement.
  size_t lead() const { return lead_; }
  const Shard& shard() const { return *FindShard(given_[lead_]); }
  bool ShardsLastAxis() const { return shard().axis == given_[lead_].rank() - 1; }

  // Says that the op needs the indices of `wanted` of input i. An absent input, or an axis that the
  // input lacks, is fine. A replicated input is, by its length along that axis:
  //   - whole: cut to this rank's indices;
  //   - 1: broadcast;
  //   - that of this rank's part: taken to be that part, as a cache of keys is, unless it requires
  //   a
  //     gradient.
  void Align(size_t i, const Shard& wanted);
  void Align(size_t i, int axis) { Align(i, shard().At(axis)); }

  // Says that the op's gradient rule itself sums that of the replicated input i over the ranks.
  void KeepWhole(size_t i) { aligned_[i] = FindShard(inputs_[i]) == nullptr; }

  // Runs the op on this rank's parts. The inputs that were not aligned must be replicated, and
  // their gradients are summed over the ranks. The last placement also serves the outputs after it.
  Tensors Run(const std::vector<ValuePlacement>& outputs);

  // For a rule that computes the op from others: the inputs that Run would give it.
  const Tensors& LocalInputs();

  // Takes an input away from the op, for a rule that applies it afterwards.
  Tensor Remove(size_t i) { return std::exchange(inputs_[i], {}); }

  // Throws an Error that names the op, the sharded input and `reason`.
  [[noreturn]] void Refuse(std::string_view reason) const;

 private:
  ShardedCall(const OpDef& op, const Tensors& inputs, Attrs attrs);

  const OpDef& op_;
  const Tensors& given_;
  Tensors inputs_;
  Attrs attrs_;
  size_t lead_;
  std::vector<bool> aligned_;
};

// For an op whose inputs broadcast, and whose outputs have the broadcast shape.
Tensors PlaceElementwise(ShardedCall& call);

// For an op whose inputs and outputs all have the sharded axis at the same index.
Tensors PlaceAlongOneAxis(ShardedCall& call);

// For an op on whole rows of its first input's last axis. Its outputs keep the other axes.
Tensors PlaceRows(ShardedCall& call);

// For an op that moves or updates a weight's memory, and does not care what the elements mean.
Tensors PlaceLocally(ShardedCall& call);

}  // namespace lockstep
