#include "ops/core/storage.h"

#include "core/error.h"
#include "core/memory/accelerator.h"
#include "ops/state/encoded_weight.h"

namespace lockstep {

std::byte* Storage::Allocate() {
  const std::scoped_lock lock(allocating_);
  if (data_ != nullptr) return data_;
  Require(discarded_.empty(), discarded_);
  if (!space_) buffer_ = Buffer(bytes_, device, lifetime);
  std::byte* data = space_ ? space_->Allocate(bytes_) : buffer_.data();
  if (fill_) {
    Run(fill_, data);
    fill_ = nullptr;
  } else if (starts_as_zeros && !space_) {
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

void Storage::Offload(std::shared_ptr<OffloadSpace> space) {
  if (space_) return;
  if (data_ != nullptr) {
    std::byte* block = space->Allocate(bytes_);
    CopyWithin(device, data_, bytes_, block);
    data_ = block;
    buffer_ = {};
  }
  space_ = std::move(space);
}

void Storage::Discard(std::string error) {
  discarded_ = std::move(error);
  fill_ = nullptr;
  data_ = nullptr;
  buffer_ = {};
}

void Storage::Borrow(std::byte* data, std::shared_ptr<const void> owner) {
  data_ = data;
  lender_ = std::move(owner);
}

std::byte* DataOf(const Tensor& tensor) {
  if (NeedsDecoding(tensor)) {
    Fail("'", tensor.name(), "' is now held in a smaller format; compile after choosing that");
  }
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
