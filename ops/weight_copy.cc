#include "ops/weight_copy.h"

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
  }
  if (storage.offload_file) storage.Offload();
  return storage.copy;
}

void RefreshCopy(const Tensor& weight) {
  if (HasFreshCopy(weight)) return;
  const Tensor& copy = StorageOf(weight).copy;
  kernels::BackendFor(copy.device()).cast(ArrayOf(weight), ArrayOf(copy));
  ReleaseOffloaded(DataOf(weight));
  ++StorageOf(copy).version;
  MarkCopyFresh(weight);
}

void MarkCopyFresh(const Tensor& weight) {
  StorageOf(weight).copied_version = StorageOf(weight).version;
}

bool HasFreshCopy(const Tensor& weight) {
  return StorageOf(weight).copied_version == StorageOf(weight).version;
}

}  // namespace lockstep
