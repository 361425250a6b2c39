#include "ops/storage.h"

#include <cstring>

#include "core/error.h"
#include "distributed/shards.h"

namespace lockstep {

std::byte* Storage::Allocate() {
  const std::scoped_lock lock(allocating_);
  if (data_ != nullptr) return data_;
  Require(!is_split(), "'", name,
          "' is sharded, so this rank has only a part of it; read it with GatherWeight, and write "
          "it before DataParallel shards it");
  Require(placement.IsHeld(), "'", name,
          "' is on another pipeline stage; run the model compiled, and read it with GatherWeight");
  const Lifetime lifetime =
      kind == StateKind::kConstant ? Lifetime::kWithinStep : Lifetime::kAcrossSteps;
  if (!offloaded_) buffer_ = Buffer(bytes_, device, lifetime);
  std::byte* data = offloaded_ ? offload_file->Allocate(bytes_) : buffer_.data();
  if (fill_) {
    fill_(data);
    fill_ = nullptr;
  } else if (starts_as_zeros && !offloaded_) {
    kernels::BackendFor(device).fill(0, {data, DType::kBool, {bytes_}});
  }
  if (offloaded_) ReleaseOffloaded(data);
  return data_ = data;
}

void Storage::Overwrite(Fill fill) {
  ++version;
  if (data_ == nullptr) {
    fill_ = std::move(fill);
    return;
  }
  fill(data_);
  ReleaseOffloaded(data_);
}

void Storage::Offload() {
  if (is_split()) {
    StorageOf(shard).offload_file = offload_file;
    StorageOf(shard).Offload();
  }
  if (data_ != nullptr && !offloaded_) {
    std::byte* block = offload_file->Allocate(bytes_);
    WriteOffloaded(data_, bytes_, block);
    data_ = block;
    buffer_ = {};
  }
  offloaded_ = true;
}

void Storage::Split(DType dtype) {
  if (is_split()) return;
  const distributed::Range own = distributed::OwnShard(bytes_ / SizeOf(dtype));
  const Tensor part = NewState(name, kind, {dtype, {own.count}});
  Storage& storage = StorageOf(part);
  storage.offload_file = offload_file;
  storage.offloaded_ = offloaded_;
  storage.placement = placement;
  if (data_ != nullptr || fill_) {
    const auto* whole = static_cast<std::byte*>(data());
    WriteOffloaded(whole + own.start * SizeOf(dtype), storage.bytes_, DataOf(part));
    ReleaseOffloaded(whole);
  }
  shard = part;
  data_ = nullptr;
  buffer_ = {};
}

void Storage::Discard() {
  fill_ = nullptr;
  data_ = nullptr;
  buffer_ = {};
}

TensorType WholeType(const Tensor& tensor) {
  const std::optional<Division>& division = StorageOf(tensor).placement.division;
  return {tensor.dtype(), division ? division->whole : tensor.shape()};
}

int64_t Storage::writes() const { return version + (is_split() ? StorageOf(shard).writes() : 0); }

Tensor HeldPart(const Tensor& tensor) {
  return StorageOf(tensor).is_split() ? StorageOf(tensor).shard : tensor;
}

std::byte* DataOf(const Tensor& tensor) {
  return static_cast<std::byte*>(StorageOf(tensor).data()) + tensor.impl().offset;
}

void ScanBytes(const Tensor& tensor, const std::function<void(std::string_view)>& sink) {
  constexpr int64_t kPiece = 4 << 20;
  const std::byte* data = DataOf(tensor);
  const int64_t bytes = tensor.type().bytes();
  for (int64_t at = 0; at < bytes; at += kPiece) {
    sink({reinterpret_cast<const char*>(data + at),
          static_cast<size_t>(std::min(kPiece, bytes - at))});
    ReleaseOffloaded(data);
  }
}

}  // namespace lockstep
