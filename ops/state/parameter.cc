#include "ops/state/parameter.h"

#include "core/error.h"
#include "core/memory/accelerator.h"

namespace lockstep {

distributed::Axis Parameter::CopiesAxis() const {
  if (placement.expert_rank) return distributed::Axis::kExpertReplica;
  return is_split() ? distributed::Axis::kReplica : distributed::Axis::kData;
}

Tensor NewState(std::string name, StateKind kind, TensorType type, Storage::Fill fill) {
  Tensor state = NewTensor(std::move(type), std::move(fill));
  Storage& storage = StorageOf(state);
  storage.parameter = std::make_shared<Parameter>(Parameter{std::move(name), kind});
  storage.starts_as_zeros = true;
  if (kind != StateKind::kConstant) storage.lifetime = Lifetime::kAcrossSteps;
  state.impl().is_parameter = kind == StateKind::kParameter;
  return state;
}

const Parameter& ParameterOf(const Tensor& tensor) {
  static const auto* const none = new Parameter;
  const Storage* storage = tensor.impl().storage.get();
  return storage && storage->parameter ? *storage->parameter : *none;
}

Parameter& MutableParameterOf(const Tensor& tensor) {
  std::shared_ptr<Parameter>& parameter = StorageOf(tensor).parameter;
  if (!parameter) parameter = std::make_shared<Parameter>();
  return *parameter;
}

Tensor HeldPart(const Tensor& tensor) {
  const Parameter& parameter = ParameterOf(tensor);
  return parameter.is_split() ? parameter.shard : tensor;
}

TensorType WholeType(const Tensor& tensor) {
  const std::optional<Division>& division = ParameterOf(tensor).placement.division;
  return {tensor.dtype(), division ? division->whole : tensor.shape()};
}

FilePiece PlaceInFile(const Tensor& tensor) {
  const std::optional<FilePiece>& piece = ParameterOf(tensor).piece;
  if (piece && piece->is_saved) return *piece;
  return {tensor.name(), WholeType(tensor).shape, 0, /*is_saved=*/false};
}

bool IsWhole(const Tensor& tensor) {
  const Parameter& parameter = ParameterOf(tensor);
  return parameter.has_values() && !parameter.is_split() && !parameter.placement.division;
}

int64_t WriteCount(const Tensor& tensor) {
  const Storage* storage = tensor.impl().storage.get();
  if (storage == nullptr) return 0;
  const Parameter* parameter = storage->parameter.get();
  return storage->version + (parameter && parameter->is_split() ? WriteCount(parameter->shard) : 0);
}

void KeepOwnShard(const Tensor& tensor) {
  Parameter& parameter = MutableParameterOf(tensor);
  if (parameter.is_split()) return;
  const distributed::Range own = distributed::OwnShard(NumElements(tensor.shape()).value());
  parameter.shard = NewState(parameter.name, parameter.kind, {tensor.dtype(), {own.count}});
  if (IsOffloaded(tensor)) Offload(tensor);
  if (!parameter.has_values()) {
    DropValues(tensor, parameter.absent);
  } else if (!StorageOf(tensor).is_blank()) {
    const std::byte* whole = DataOf(tensor);
    CopyWithin(tensor.device(), whole + own.start * SizeOf(tensor.dtype()),
               parameter.shard.type().bytes(), DataOf(parameter.shard));
    ReleaseOffloaded(whole);
  }
  StorageOf(tensor).Discard("'" + parameter.name +
                            "' is sharded, so this rank has only a part of it; read it with "
                            "GatherWeight, and write it before Parallelize shards it");
}

void DropValues(const Tensor& tensor, const char* why) {
  MutableParameterOf(tensor).absent = why;
  StorageOf(HeldPart(tensor)).Discard(absl::StrCat("'", tensor.name(), "' ", why));
}

void Offload(const Tensor& tensor) {
  for (const Tensor& part : {tensor, HeldPart(tensor)})
    StorageOf(part).Offload(ParameterOf(tensor).offload_space);
}

bool IsOffloaded(const Tensor& tensor) { return StorageOf(tensor).offloaded(); }

}  // namespace lockstep
