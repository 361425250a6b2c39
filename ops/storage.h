// What is behind a Tensor. Private to the framework.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "core/buffer.h"
#include "core/offload.h"
#include "kernels/backend.h"
#include "ops/placement.h"
#include "ops/tensor.h"

namespace lockstep {

struct Node;

// What a tensor that outlives a step is for.
enum class StateKind : uint8_t { kConstant, kParameter, kOptimizer, kGradient, kCopy };

// Gives eager ops the whole of a weight that is split among ranks.
class WeightSource {
 public:
  virtual ~WeightSource() = default;
  virtual Tensor Whole(const Tensor& split) = 0;
};

// The sharding stage of a tensor that no DataParallel has taken.
inline constexpr int kNotParallel = -1;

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

  // The size of such contents, and otherwise -1.
  int64_t pending_bytes() const { return data_ == nullptr && fill_ ? bytes_ : -1; }

  // Moves the contents to `offload_space`, likewise.
  void Offload();
  bool offloaded() const { return offloaded_; }

  // Keeps only this rank's part of the elements, as `shard`. data() then throws.
  void Split(DType dtype);
  bool is_split() const { return shard.defined(); }

  // For a tensor that other pipeline ranks hold. data() then throws.
  void Discard();

  // Uses memory that `owner` keeps, in place of allocating any.
  void Borrow(std::byte* data, std::shared_ptr<const void> owner);
  bool borrowed() const { return lender_ != nullptr; }

  // `version`, and that of the shard.
  int64_t writes() const;

  const Device device = CurrentDevice();
  std::string name;
  StateKind kind = StateKind::kConstant;
  bool starts_as_zeros = false;      // Unless there is a fill.
  std::atomic<int64_t> version = 0;  // Counts writes, so that backward can refuse a stale value.

  std::shared_ptr<OffloadSpace> offload_space;  // Set by an optimizer that offloads.

  // Of a weight: see weight_copy.h.
  Tensor copy;
  int64_t copied_version = -1;

  int sharding_stage = kNotParallel;  // Of a weight, and of all that belongs to it.
  Tensor shard;
  std::shared_ptr<WeightSource> source;
  Placement placement;

 private:
  std::byte* Allocate();
  void Run(const Fill& fill, std::byte* data) const;

  int64_t bytes_;
  Fill fill_;
  bool offloaded_ = false;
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

  // Under tensor parallelism: see divided.h.
  std::optional<Features> features;
  Tensor spread;

  // Where a gradient goes. A leaf gets its node when it is first needed.
  bool requires_grad = false;
  bool computed = false;  // By a differentiable op.
  std::shared_ptr<Node> node;
  int output = 0;
};

// The contents are undefined, unless `fill` sets them.
Tensor NewTensor(TensorType type, Storage::Fill fill = nullptr);

// A named tensor that starts as `fill` says, or as zeros. Real even while tracing.
Tensor NewState(std::string name, StateKind kind, TensorType type, Storage::Fill fill = nullptr);

// Another tensor on the same memory or traced value, outside any gradient graph.
Tensor ViewOf(const Tensor& tensor, TensorType type);

// Throws for a traced tensor.
Storage& StorageOf(const Tensor& tensor);

// The shard of a split tensor, and any other itself.
Tensor HeldPart(const Tensor& tensor);

// Its type before the tensor ranks divided it.
TensorType WholeType(const Tensor& tensor);

std::byte* DataOf(const Tensor& tensor);

// Throws unless ops can take it.
void RequireOn(Device device, const Tensor& tensor);

// Calls `sink` on consecutive parts of the tensor's bytes. Leaves an offloaded one on its disk.
void ScanBytes(const Tensor& tensor, const std::function<void(std::string_view)>& sink);

// An absent Array for an undefined tensor.
kernels::Array ArrayOf(const Tensor& tensor);

}  // namespace lockstep
