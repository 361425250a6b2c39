#include "ops/storage.h"

#include "core/accelerator.h"
#include "core/error.h"
#include "distributed/rehearsal.h"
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
  std::byte* data = offloaded_ ? offload_space->Allocate(bytes_) : buffer_.data();
  if (fill_) {
    Run(fill_, data);
    fill_ = nullptr;
  } else if (starts_as_zeros && !offloaded_) {
    kernels::BackendFor(device).fill(0, {data, DType::kBool, {bytes_}});
  }

  return data_ = data;
}

void Storage::Overwrite(Fill fill) {
  ++version;
  if (data_ == nullptr) {
    fill_ = std::move(fill);
    return;
  }
  Run(fill, data_);
}

void Storage::OverwriteNow(const Fill& fill) {
  ++version;
  fill_ = nullptr;
  Run(fill, static_cast<std::byte*>(data()));
}

void Storage::Run(const Fill& fill, std::byte* data) const {
  if (device == Device::kCpu) {
    fill(data);
    return ReleaseOffloaded(data);
  }
  const Buffer host(bytes_);
  fill(host.data());
  CopyFromHost(device, host.data(), bytes_, data);
}

void Storage::Read(void* host) {
  data_ == nullptr&& fill_ ? fill_(host) : CopyToHost(device, data(), bytes_, host);
}

void Storage::Offload() {
  if (is_split()) {
    StorageOf(shard).offload_space = offload_space;
    StorageOf(shard).Offload();
  }
  if (data_ != nullptr && !offloaded_) {
    std::byte* block = offload_space->Allocate(bytes_);
    CopyWithin(device, data_, bytes_, block);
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
  storage.offload_space = offload_space;
  storage.offloaded_ = offloaded_;
  storage.placement = placement;
  if ((data_ != nullptr || fill_) && !distributed::Rehearsal::Active()) {
    const auto* whole = static_cast<std::byte*>(data());
    CopyWithin(device, whole + own.start * SizeOf(dtype), storage.bytes_, DataOf(part));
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

void Storage::Borrow(std::byte* data, std::shared_ptr<const void> owner) {
  data_ = data;
  lender_ = std::move(owner);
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
  const Buffer piece(std::min(kPiece, bytes));
  for (int64_t at = 0; at < bytes; at += kPiece) {
    const int64_t size = std::min(kPiece, bytes - at);
    CopyToHost(tensor.device(), data + at, size, piece.data());
    sink({reinterpret_cast<const char*>(piece.data()), static_cast<size_t>(size)});
  }
}

void RequireOn(Device device, const Tensor& tensor) {
  if (!tensor.defined() || tensor.device() == device) return;
  Fail(tensor.name().empty() ? absl::StrCat(tensor.type()) : "'" + tensor.name() + "'", " is on ",
       NameOf(tensor.device()), ", not ", NameOf(device),
       "; call UseDevice before making any tensor");
}

}  // namespace lockstep
