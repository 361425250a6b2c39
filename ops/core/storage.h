// What is behind a Tensor. Private to the framework.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "core/memory/buffer.h"
#include "core/memory/offload.h"
#include "kernels/backend.h"
#include "ops/placement/value_placement.h"
#include "ops/tensor.h"

namespace lockstep {

struct Node;
struct Parameter;

// Memory that views share. It is allocated, and filled, when it is first used, so a model can be
// built, traced and loaded without ever holding its initial weights.
class Storage {
 public:
  using Fill = std::function<void(void* data)>;  // Writes host memory, whatever the device.

  explicit Storage(int64_t bytes, Fill fill = nullptr) : bytes_(bytes), fill_(std::move(fill)) {}

  void* data() {
    std::byte* data = data_.load(std::memory_order_acquire);
    return data ? data : Allocate();
  }

  // Replaces every byte: now, or if there is no memory yet, when there is.
  void Overwrite(Fill fill);
  void OverwriteNow(const Fill& fill);

  // Copies every byte to the host. It allocates nothing for contents that are still to be filled.
  void Read(void* host);

  // The size of the contents that a fill has yet to write, and otherwise -1.
  int64_t pending_bytes() const { return data_ == nullptr && fill_ ? bytes_ : -1; }

  // True until it has memory or a fill.
  bool is_blank() const { return data_ == nullptr && !fill_; }

  // Keeps the contents in `space` from now on, unless they are offloaded already.
  void Offload(std::shared_ptr<OffloadSpace> space);
  bool offloaded() const { return space_ != nullptr; }

  // Frees the contents. From then on, data() throws `error`.
  void Discard(std::string error);

  // Uses memory that `owner` keeps, in place of allocating any.
  void Borrow(std::byte* data, std::shared_ptr<const void> owner);
  bool borrowed() const { return lender_ != nullptr; }

  const Device device = CurrentDevice();
  Lifetime lifetime = Lifetime::kWithinStep;
  bool starts_as_zeros = false;      // Unless there is a fill.
  std::atomic<int64_t> version = 0;  // Counts writes, so that backward can refuse a stale value.

  // What the bytes are for (ops/state/parameter.h). It hangs here so that every view finds it. Null
  // for the result of an op.
  std::shared_ptr<Parameter> parameter;

 private:
  std::byte* Allocate();
  void Run(const Fill& fill, std::byte* data) const;

  int64_t bytes_;
  Fill fill_;
  std::string discarded_;  // The error, if it has been.
  std::shared_ptr<OffloadSpace> space_;
  std::mutex allocating_;
  Buffer buffer_;
  std::shared_ptr<const void> lender_;
  std::atomic<std::byte*> data_ = nullptr;
};

struct TensorImpl {
  TensorType type;

  // Either memory, or the number of a value in one trace.
  std::shared_ptr<Storage> storage;
  int64_t trace = 0;
  int value = -1;
  int64_t offset = 0;  // Into the memory, in bytes.

  bool is_parameter = false;  // The weight itself, and no view of it.

  Placements placements;
  Tensor tensor_parallel_copy;  // What CopyToTensorRanks gave for it.

  // Where a gradient goes. A leaf gets its node when it is first needed.
  bool requires_grad = false;
  bool computed = false;  // By a differentiable op.
  std::shared_ptr<Node> node;
  int output = 0;
};

// The contents are undefined, unless `fill` sets them.
Tensor NewTensor(TensorType type, Storage::Fill fill = nullptr);

// Another tensor on the same memory or traced value, with no placements and outside any gradient
// graph.
Tensor ViewOf(const Tensor& tensor, TensorType type);

// Throws for a traced tensor.
Storage& StorageOf(const Tensor& tensor);

std::byte* DataOf(const Tensor& tensor);

// Throws unless ops can take it.
void RequireOn(Device device, const Tensor& tensor);

// Calls `sink` on consecutive parts of the tensor's bytes. Leaves an offloaded one on its disk.
void ScanBytes(const Tensor& tensor, const std::function<void(std::string_view)>& sink);

// An absent Array for an undefined tensor.
kernels::Array ArrayOf(const Tensor& tensor);

}  // namespace lockstep
