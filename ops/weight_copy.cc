#include "ops/weight_copy.h"

#include "distributed/buckets.h"
#include "distributed/shards.h"
#include "distributed/stream.h"
#include "ops/infer.h"
#include "ops/storage.h"

namespace lockstep {
namespace {

const OpDef& kCastWeight = DefineOp({
    .name = "cast_weight",
    .inputs = 1,
    .amp = AmpClass::kKeepWeights,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      return {{DTypeAttr(attrs), in[0].shape}};
    },
    .kernel = [](const Call& c) { c.backend.cast(c.in[0], c.out[0]); },
});

}  // namespace

const OpDef& CastWeightOp() { return kCastWeight; }

std::string CopyName(const std::string& weight, DType dtype) {
  return absl::StrCat(weight, ".", dtype);
}

const Tensor& KeepCopy(const Tensor& weight, DType dtype) {
  Storage& storage = StorageOf(weight);
  if (!storage.copy.defined()) {
    storage.copy =
        NewState(CopyName(weight.name(), dtype), StateKind::kCopy, {dtype, weight.shape()});
    Storage& copy = StorageOf(storage.copy);
    copy.sharding_stage = storage.sharding_stage;
    copy.source = storage.source;
    if (copy.sharding_stage == 3) copy.Split(dtype);
  }
  if (storage.offload_space) storage.Offload();
  return storage.copy;
}

void RefreshCopy(const Tensor& weight) {
  if (HasFreshCopy(weight)) return;
  const Tensor& copy = StorageOf(weight).copy;
  const kernels::Array from = ArrayOf(HeldPart(weight));
  const distributed::Span to = distributed::SpanOf(ArrayOf(HeldPart(copy)));
  const bool gathers = StorageOf(weight).is_split() && !StorageOf(copy).is_split();
  const distributed::Span own =
      to.Part(gathers ? distributed::OwnShard(to.count).start : 0, from.size());
  kernels::BackendFor(copy.device()).cast(from, {own.data, own.dtype, from.extents});
  ReleaseOffloaded(from.as<std::byte>());
  if (gathers) {
    distributed::AllGather({own}, {to}, copy.name());
    distributed::Stream::Wait();
  }
  ++StorageOf(copy).version;
  MarkCopyFresh(weight);
}

void MarkCopyFresh(const Tensor& weight) {
  StorageOf(weight).copied_version = StorageOf(weight).writes();
}

bool HasFreshCopy(const Tensor& weight) {
  return StorageOf(weight).copied_version == StorageOf(weight).writes();
}

}  // namespace lockstep
