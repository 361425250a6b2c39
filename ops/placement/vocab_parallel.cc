#include "ops/placement/vocab_parallel.h"

#include "ops/core/infer.h"
#include "ops/core/runtime.h"
#include "ops/ops.h"
#include "ops/placement/leaves.h"
#include "ops/placement/redistribute.h"

namespace lockstep {
namespace {

// sharded_cross_entropy(logits, labels, loss, sums) gives `loss`. Its gradient is that of this
// rank's logits in a cross-entropy whose whole rows have the log-sums `sums`.
const OpDef& kShardedCrossEntropy = DefineOp({
    .name = "sharded_cross_entropy",
    .inputs = 4,
    .amp = AmpClass::kKeepWeights,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      RequireType("the loss", in[2], {DType::kF32, Rows(in[0])});
      return {in[2]};
    },
    .kernel = [](const Call& c) { c.backend.cast(c.in[2], c.out[0]); },
});

// The ids whose rows or logits this rank has. They lie along the sharded axis of the first input.
class OwnIds {
 public:
  explicit OwnIds(ShardedCall& call) {
    const Shard& shard = call.shard();
    if (shard.sections != 1) call.Refuse("the op needs each rank's ids to be one run");
    call.Align(0, shard);
    call.LocalInputs();  // Refuses ids that are sharded too.
    const int64_t unit = shard.unit.value();
    first_ = static_cast<double>(shard.OwnUnits().start * unit);
    end_ = static_cast<double>(shard.OwnUnits().end() * unit);
    is_last_ = shard.OwnUnits().end() == shard.units;
  }

  double first() const { return first_; }

  // The first and the last rank also take the ids that are out of range, so that their kernels
  // refuse them.
  Tensor Contain(const Tensor& ids) const {
    constexpr double kFar = 0x1p62;
    const Tensor from = GreaterEqual(ids, first_ == 0 ? -kFar : first_);
    return Where(from, Less(ids, is_last_ ? kFar : end_), 0);
  }

 private:
  double first_;
  double end_;
  bool is_last_;
};

// Each rank's value, along a new last axis.
Tensor SideBySide(const Tensor& x) {
  const int ranks = distributed::Group(distributed::Axis::kTensor).size();
  return SumOverTensorRanks(PadShard(Unsqueeze(x, -1), {.axis = x.rank(), .units = ranks}));
}

}  // namespace

Tensors PlaceEmbedding(ShardedCall& call) {
  const Tensor ids = call.input(1);
  if (call.lead() == 1 || call.shard().axis == 1) {
    call.Align(call.lead(), call.shard());
    return call.Run({call.lead() == 1 ? call.shard() : call.shard().At(ids.rank())});
  }
  const OwnIds own_ids(call);
  const Tensor own = own_ids.Contain(ids);
  const Tensor rows = Embedding(call.input(0), Where(own, ids - own_ids.first(), 0));
  return {SumOverTensorRanks(Where(Unsqueeze(own, -1), rows, 0))};
}

Tensors PlaceCrossEntropy(ShardedCall& call) {
  if (call.lead() == 1 || !call.ShardsLastAxis()) return PlaceAlongOneAxis(call);
  // Only the whole row gives the bits of one process. Built-in models use LinearCrossEntropy.
  if (RanksHoldSubtrees()) {
    call.Align(0, call.shard());
    return ApplyAll(call.op(), {Replicate(call.input(0)), call.LocalInputs()[1]});
  }
  const ScopedValue no_casts(Context().autocast, nullptr);
  const OwnIds own_ids(call);
  const Tensor& logits = call.input(0);
  const Tensor& labels = call.input(1);
  const Tensor ignored = Equal(labels, kIgnoreLabel);
  const Tensor own = own_ids.Contain(labels);
  const Tensor local =
      Where(ignored, labels, Where(own, labels - own_ids.first(), kernels::kForeignLabel));
  // A row's log-sum is a shift and a rest. Those of the whole row follow from each rank's.
  const Tensors part = ApplyAll(call.op(), {logits.Detach(), local});
  const Tensors sums = Split(part[1], -1, {1, 1});
  const Tensors all = Split(SideBySide(part[1]), -2, {1, 1});
  const Tensor shift = Max(all[0], {-1});
  const Tensor rest = Log(Sum(Exp(all[0] - Unsqueeze(shift, -1) + all[1]), {-1}));
  const Tensor loss = part[0] + Reshape((shift - sums[0]) + (rest - sums[1]), labels.shape());
  const Tensor total = SumOverTensorRanks(Where(ignored, 0, Where(own, loss, 0)));
  const Tensor whole_sums = Concat({shift, rest}, -1);
  return {Apply(kShardedCrossEntropy, {logits, local, total, whole_sums}), whole_sums};
}

Tensors PlaceArgMax(ShardedCall& call) {
  if (!call.ShardsLastAxis()) return PlaceRows(call);
  const ScopedValue no_casts(Context().autocast, nullptr);
  const OwnIds own_ids(call);
  const Tensor own = call.input(0).Detach();
  // fp32 holds each index of a vocabulary exactly.
  const Tensor places = SideBySide(Cast(ArgMax(own) + own_ids.first(), DType::kF32));
  const Tensor best = Unsqueeze(ArgMax(SideBySide(Max(own, {-1}))), -1);
  return {Cast(Reshape(Gather(places, -1, best), Rows(own.type())), DType::kI64)};
}

}  // namespace lockstep
