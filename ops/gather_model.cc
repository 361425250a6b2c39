#include "ops/gather_model.h"

#include <cstring>

#include "core/error.h"
#include "distributed/buckets.h"
#include "distributed/host.h"
#include "distributed/shards.h"
#include "distributed/stream.h"
#include "ops/storage.h"

namespace lockstep {

using distributed::Axis;
using distributed::Communicator;
using distributed::Span;
using distributed::Stream;

Tensor GatherWeight(const Tensor& weight) {
  if (!StorageOf(weight).is_split()) return distributed::IsRankZero() ? weight : Tensor();
  const distributed::Group group(Axis::kSharding);
  if (group.WorldRank(0) != 0) return {};
  const Span own = distributed::SpanOf(ArrayOf(HeldPart(weight)));
  const std::string what = "bringing " + weight.name() + " to rank 0";
  Stream::Add({.axis = Axis::kSharding, .what = what});
  const auto exchange = [&](auto start) {
    Stream::Add({.axis = Axis::kSharding, .what = what, .start = start, .collective = false});
  };
  Tensor whole;
  if (group.rank() == 0) {
    whole = NewTensor(weight.type());
    StorageOf(whole).name = weight.name();
    const Span all = distributed::SpanOf(ArrayOf(whole));
    std::memcpy(all.data, own.data, own.bytes());
    for (int rank = 1; rank < group.size(); ++rank) {
      const distributed::Range range = distributed::ShardOf(all.count, rank, group.size());
      exchange(
          [=](Communicator& c) { return c.Receive(all.Part(range.start, range.count), rank); });
    }
  } else {
    exchange([=](Communicator& c) { return c.Send(own, 0); });
  }
  Stream::Wait();
  ReleaseOffloaded(static_cast<std::byte*>(own.data));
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
