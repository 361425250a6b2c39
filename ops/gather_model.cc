#include "ops/gather_model.h"

#include "core/accelerator.h"
#include "core/error.h"
#include "distributed/buckets.h"
#include "distributed/host.h"
#include "distributed/shards.h"
#include "distributed/stream.h"
#include "ops/storage.h"

namespace lockstep {

using distributed::Axis;
using distributed::Communicator;
using distributed::Group;
using distributed::Span;
using distributed::Stream;

namespace {

void Exchange(const std::string& what,
              std::function<std::unique_ptr<distributed::Request>(Communicator&)> start) {
  Stream::Add({.axis = Axis::kWorld, .what = what, .start = std::move(start), .collective = false});
  Stream::Wait();
}

// Joins the shards that one tensor rank of the first replica has.
void ReceivePart(const Tensor& weight, int tensor_rank, Span part, const std::string& what) {
  const Storage& storage = StorageOf(weight);
  const int shards = storage.is_split() ? Group(Axis::kSharding).size() : 1;
  for (int shard = 0; shard < shards; ++shard) {
    const distributed::Range range = distributed::ShardOf(part.count, shard, shards);
    const Span target = part.Part(range.start, range.count);
    const int from = Group(Axis::kSharding).WorldRank(shard) +
                     Group(Axis::kPipeline).WorldRank(storage.placement.Holders()[0]) + tensor_rank;
    if (from == 0) {
      CopyWithin(weight.device(), DataOf(HeldPart(weight)), target.bytes(), target.data);
    } else {
      Exchange(what, [=](Communicator& world) { return world.Receive(target, from); });
    }
  }
}

}  // namespace

Tensor GatherWeight(const Tensor& weight) {
  const Storage& storage = StorageOf(weight);
  const std::optional<Division>& division = storage.placement.division;
  if (!storage.is_split() && !division && storage.placement.Holders()[0] == 0) {
    return distributed::IsRankZero() ? weight : Tensor();
  }
  const std::string what = "bringing " + weight.name() + " to rank 0";
  distributed::Barrier(what);
  if (!distributed::IsRankZero()) {
    if (storage.placement.IsFirstHolder() &&
        Group(storage.is_split() ? Axis::kReplica : Axis::kData).rank() == 0) {
      const Span own = distributed::SpanOf(ArrayOf(HeldPart(weight)));
      Exchange(what, [=](Communicator& world) { return world.Send(own, 0); });
      ReleaseOffloaded(static_cast<std::byte*>(own.data));
    }
    return {};
  }
  Tensor whole = NewTensor(WholeType(weight));
  StorageOf(whole).name = weight.name();
  const Span all = distributed::SpanOf(ArrayOf(whole));
  if (!division) {
    ReceivePart(weight, 0, all, what);
    return whole;
  }
  for (int rank = 0; rank < Group(Axis::kTensor).size(); ++rank) {
    const Tensor buffer = NewTensor(
        {weight.dtype(), {division->outer * division->RangeOf(rank).count * division->inner}});
    const Span part = distributed::SpanOf(ArrayOf(buffer));
    ReceivePart(weight, rank, part, what);
    division->ForEachRun(rank, [&](int64_t to, int64_t from, int64_t count) {
      distributed::Copy(part.Part(from, count), all.Part(to, count));
    });
  }
  return whole;
}

TensorMap GatherModel(const Tensors& weights) {
  TensorMap model;
  for (const Tensor& weight : weights) {
    if (const Tensor whole = GatherWeight(weight); whole.defined()) model[weight.name()] = whole;
  }
  return model;
}

}  // namespace lockstep
