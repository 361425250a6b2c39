#include "ops/state/weight_copy.h"

#include "distributed/buckets.h"
#include "distributed/shards.h"
#include "distributed/stream.h"
#include "ops/core/infer.h"
#include "ops/state/parameter.h"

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
  Parameter& parameter = MutableParameterOf(weight);
  if (!parameter.copy.defined()) {
    parameter.copy =
        NewState(CopyName(weight.name(), dtype), StateKind::kCopy, {dtype, weight.shape()});
    Parameter& copy = MutableParameterOf(parameter.copy);
    copy.zero_stage = parameter.zero_stage;
    copy.source = parameter.source;
    if (copy.zero_stage == 3) KeepOwnShard(parameter.copy);
  }
  if (parameter.offload_space) Offload(weight);
  return parameter.copy;
}

void RefreshCopy(const Tensor& weight) {
  if (HasFreshCopy(weight)) return;
  const Tensor& copy = ParameterOf(weight).copy;
  const kernels::Array from = ArrayOf(HeldPart(weight));
  const distributed::Span to = distributed::SpanOf(ArrayOf(HeldPart(copy)));
  const bool gathers = ParameterOf(weight).is_split() && !ParameterOf(copy).is_split();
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
  MutableParameterOf(weight).copied_version = WriteCount(weight);
}

bool HasFreshCopy(const Tensor& weight) {
  return ParameterOf(weight).copied_version == WriteCount(weight);
}

}  // namespace lockstep
