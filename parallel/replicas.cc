#include "parallel/replicas.h"

#include "core/error.h"
#include "distributed/buckets.h"
#include "distributed/ordered_sums.h"
#include "distributed/stream.h"
#include "ops/state/encoded_weight.h"
#include "ops/state/parameter.h"

namespace lockstep {

void BroadcastWeight(const Tensor& weight, distributed::Axis axis) {
  if (!ParameterOf(weight).has_values()) return;
  if (distributed::Group(axis).rank() != 0) StorageOf(weight).OverwriteNow([](void*) {});
  const distributed::Span values = distributed::SpanOf(ArrayOf(Stored(weight)));
  distributed::Stream::Add(
      {axis, absl::StrCat("broadcasting ", weight.name(), " (", Stored(weight).type(), ")"),
       [&](distributed::Communicator& group) { return group.Broadcast(values, 0); }});
  distributed::Stream::Wait();
}

void PlaceOnStages(const Tensor& weight, std::vector<int> stages,
                   const std::shared_ptr<const StageMap>& map) {
  WeightPlacement& placement = MutableParameterOf(weight).placement;
  placement.stages = stages.empty() ? std::vector{0} : std::move(stages);
  placement.stage_map = map;
  const std::vector<int> holders = placement.Holders();
  if (!placement.IsHeld()) {
    DropValues(
        weight,
        "is on another pipeline stage; run the model compiled, and read it with GatherWeight");
  } else if (holders.size() > 1 && ParameterOf(weight).has_values()) {
    ++StorageOf(weight).version;
    distributed::SumAmong(distributed::SpanOf(ArrayOf(Stored(weight))), {holders[0]}, holders,
                          weight.name());
  }
}

}  // namespace lockstep
