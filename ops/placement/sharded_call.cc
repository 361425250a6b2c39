#include "ops/placement/sharded_call.h"

#include <algorithm>

#include "ops/core/runtime.h"
#include "ops/core/storage.h"
#include "ops/placement/redistribute.h"

namespace lockstep {

ShardedCall::ShardedCall(const OpDef& op, const Tensors& inputs, Attrs attrs)
    : op_(op),
      given_(inputs),
      inputs_(inputs),
      attrs_(std::move(attrs)),
      lead_(std::ranges::find_if(inputs, [](const Tensor& x) { return FindShard(x) != nullptr; }) -
            inputs.begin()),
      aligned_(inputs.size()) {}

Tensors ShardedCall::Dispatch(const OpDef& op, const Tensors& inputs, const Attrs& attrs) {
  ShardedCall call(op, inputs, attrs);
  if (op.placement == nullptr) call.Refuse("this op takes only replicated inputs");
  const LocalScope local;
  return op.placement(call);
}

void ShardedCall::Align(size_t i, const Shard& wanted) {
  Tensor& x = inputs_[i];
  if (!x.defined() || wanted.axis < 0 || wanted.axis >= x.rank()) return;
  const Dim length = x.dim(wanted.axis);
  if (const Shard* own = FindShard(x)) {
    if (own->axis != wanted.axis || !own->HasTheIndicesOf(wanted))
      Refuse(absl::StrCat("input ", i, " is sharded in another way; cut their weights alike"));
  } else if (length == wanted.WholeLength()) {
    x = TakeShard(CopyToTensorRanks(x), wanted);
  } else if (length == wanted.OwnLength() && !x.requires_grad()) {
    CurrentRuntime().TakeAsShard(x);
  } else if (length == 1) {
    return;
  } else {
    Refuse(absl::StrCat("axis ", wanted.axis, " of the replicated input ", i,
                        " must have the whole length, ", wanted.WholeLength(), ", or broadcast"));
  }
  aligned_[i] = true;
}

const Tensors& ShardedCall::LocalInputs() {
  for (size_t i = 0; i < size(); ++i) {
    if (aligned_[i] || !inputs_[i].defined()) continue;
    if (FindShard(inputs_[i]) != nullptr)
      Refuse(absl::StrCat("the op needs the whole of input ", i));
    inputs_[i] = CopyToTensorRanks(inputs_[i]);
  }
  return inputs_;
}

Tensors ShardedCall::Run(const std::vector<ValuePlacement>& outputs) {
  Tensors results = ApplyAll(op_, LocalInputs(), attrs_);
  for (size_t i = 0; i < results.size(); ++i) {
    const ValuePlacement& placement = outputs[std::min(i, outputs.size() - 1)];
    if (std::holds_alternative<Partial>(placement)) {
      results[i] = SumOverTensorRanks(results[i]);
    } else if (const auto* part = std::get_if<Shard>(&placement)) {
      if (part->axis >= results[i].rank() || results[i].dim(part->axis) != part->OwnLength())
        Refuse("the result does not keep that axis");
      results[i].impl().placements[part->ranks.axis()] = placement;
    }
  }
  return results;
}

void ShardedCall::Refuse(std::string_view reason) const {
  FailInOp(op_, OperandsOf(given_), Context().module,
           Error(absl::StrCat("each tensor-parallel rank has only some of these features (axis ",
                              shard().axis, " of input ", lead_, " is sharded), and ", reason)));
}

Tensors PlaceElementwise(ShardedCall& call) {
  const int from_end = call.input(call.lead()).rank() - call.shard().axis;
  int rank = 0;
  for (size_t i = 0; i < call.size(); ++i) {
    if (!call.input(i).defined()) continue;
    rank = std::max(rank, call.input(i).rank());
    call.Align(i, call.input(i).rank() - from_end);
  }
  return call.Run({call.shard().At(rank - from_end)});
}

Tensors PlaceAlongOneAxis(ShardedCall& call) {
  for (size_t i = 0; i < call.size(); ++i) call.Align(i, call.shard());
  return call.Run({call.shard()});
}

Tensors PlaceRows(ShardedCall& call) {
  if (call.lead() != 0 || call.ShardsLastAxis()) {
    call.Refuse(
        "the op needs whole rows; cut the inputs of a linear layer before it, or leave the layer "
        "that gives these features whole");
  }
  call.Align(0, call.shard());
  return call.Run({call.shard()});
}

Tensors PlaceLocally(ShardedCall& call) { return ApplyAll(call.op(), call.inputs(), call.attrs()); }

}  // namespace lockstep
