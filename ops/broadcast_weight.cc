#include "ops/broadcast_weight.h"

#include "core/error.h"
#include "distributed/buckets.h"
#include "distributed/ordered_sums.h"
#include "distributed/rehearsal.h"
#include "distributed/stream.h"
#include "ops/storage.h"

namespace lockstep {

void BroadcastWeight(const Tensor& weight, distributed::Axis axis) {
  if (!StorageOf(weight).placement.IsHeld() || distributed::Rehearsal::Active()) return;
  if (distributed::Group(axis).rank() != 0) StorageOf(weight).OverwriteNow([](void*) {});
  const distributed::Span values = distributed::SpanOf(ArrayOf(weight));
  distributed::Stream::Add(
      {axis, absl::StrCat("broadcasting ", weight.name(), " (", weight.type(), ")"),
       [&](distributed::Communicator& group) { return group.Broadcast(values, 0); }});
  distributed::Stream::Wait();
}

void PlaceOnStages(const Tensor& weight, std::vector<int> stages,
                   const std::shared_ptr<const StageMap>& map) {
  Storage& storage = StorageOf(weight);
  storage.placement.stages = stages.empty() ? std::vector{0} : std::move(stages);
  storage.placement.stage_map = map;
  const std::vector<int> holders = storage.placement.Holders();
  if (!storage.placement.IsHeld()) {
    storage.Discard();
  } else if (holders.size() > 1 && !distributed::Rehearsal::Active()) {
    ++storage.version;
    distributed::SumAmong(distributed::SpanOf(ArrayOf(weight)), {holders[0]}, holders,
                          weight.name());
  }
}

}  // namespace lockstep
