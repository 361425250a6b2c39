#include "ops/gather_model.h"

#include "core/error.h"
#include "core/memory/accelerator.h"
#include "distributed/buckets.h"
#include "distributed/host.h"
#include "distributed/shards.h"
#include "distributed/stream.h"
#include "ops/state/encoded_weight.h"
#include "ops/state/parameter.h"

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
  const Parameter& parameter = ParameterOf(weight);
  const int shards = parameter.is_split() ? Group(Axis::kSharding).size() : 1;
  for (int shard = 0; shard < shards; ++shard) {
    const distributed::Range range = distributed::ShardOf(part.count, shard, shards);
    const Span target = part.Part(range.start, range.count);
    const int from = Group(Axis::kSharding).WorldRank(shard) +
                     Group(Axis::kPipeline).WorldRank(parameter.placement.Holders()[0]) +
                     Group(Axis::kExpert).WorldRank(parameter.placement.expert_rank.value_or(0)) +
                     tensor_rank;
    if (from == 0) {
      CopyWithin(weight.device(), DataOf(HeldPart(weight)), target.bytes(), target.data);
    } else {
      Exchange(what, [=](Communicator& world) { return world.Receive(target, from); });
    }
  }
}

Tensor GatherEncoded(const Tensor& weight) {
  const EncodedForm& form = *FormOf(weight);
  Require(!form.coding.is_quantized() || !ParameterOf(weight).placement.division, "'",
          weight.name(), "' is quantized, and tensor ranks have divided it, so it cannot be ",
          "gathered; save only the weights that train");
  const Tensor stored = GatherWeight(Stored(weight));
  if (!stored.defined()) return {};
  EncodedForm whole = form;
  whole.stored = stored.type();
  whole.coding.size = NumElements(WholeType(weight).shape).value();
  MutableParameterOf(stored).encoded = std::make_shared<EncodedForm>(whole);
  return ViewOf(stored, WholeType(weight));
}

}  // namespace

Tensor GatherWeight(const Tensor& weight) {
  const Parameter& parameter = ParameterOf(weight);
  const std::optional<Division>& division = parameter.placement.division;
  if (!parameter.is_split() && !division && parameter.placement.Holders()[0] == 0 &&
      parameter.placement.expert_rank.value_or(0) == 0) {
    return distributed::IsRankZero() ? weight : Tensor();
  }
  if (NeedsDecoding(weight)) return GatherEncoded(weight);
  const std::string what = "bringing " + weight.name() + " to rank 0";
  distributed::Barrier(what);
  if (!distributed::IsRankZero()) {
    if (parameter.placement.IsFirstHolder() && Group(parameter.CopiesAxis()).rank() == 0) {
      const Span own = distributed::SpanOf(ArrayOf(HeldPart(weight)));
      Exchange(what, [=](Communicator& world) { return world.Send(own, 0); });
      ReleaseOffloaded(static_cast<std::byte*>(own.data));
    }
    return {};
  }
  Tensor whole = NewTensor(WholeType(weight));
  MutableParameterOf(whole).name = weight.name();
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
