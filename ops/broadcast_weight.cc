#include "ops/broadcast_weight.h"

#include "core/error.h"
#include "distributed/buckets.h"
#include "distributed/stream.h"
#include "ops/storage.h"

namespace lockstep {

void BroadcastWeight(const Tensor& weight, distributed::Axis axis) {
  if (!StorageOf(weight).placement.IsHeld()) return;
  if (distributed::Group(axis).rank() != 0) StorageOf(weight).OverwriteNow([](void*) {});
  const distributed::Span values = distributed::SpanOf(ArrayOf(weight));
  distributed::Stream::Add(
      {axis, absl::StrCat("broadcasting ", weight.name(), " (", weight.type(), ")"),
       [&](distributed::Communicator& group) { return group.Broadcast(values, 0); }});
  distributed::Stream::Wait();
}

}  // namespace lockstep
