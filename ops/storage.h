// What is behind a Tensor. Private to the framework.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "core/buffer.h"
#include "kernels/backend.h"
#include "ops/tensor.h"

namespace lockstep {

struct Node;

// What a tensor that outlives a step is for.
enum class StateKind : uint8_t { kConstant, kParameter, kOptimizer, kGradient };

// Memory that views share. It is allocated, and filled, when it is first used, so a model can be
// built, traced and loaded without ever holding its initial weights.
class Storage {
 public:
  using Fill = std::function<void(void* data)>;

  explicit Storage(int64_t bytes, Fill fill = nullptr) : bytes_(bytes), fill_(std::move(fill)) {}

  void* data() {
    std::call_once(allocated_, [&] {
      buffer_ = Buffer(bytes_, device);
      if (fill_) std::exchange(fill_, nullptr)(buffer_.data());
    });
    return buffer_.data();
  }

  // For a caller that writes every byte.
  void* Overwrite() {
    fill_ = nullptr;
    ++version;
    return data();
  }

  Device device = Device::kCpu;
  std::string name;
  StateKind kind = StateKind::kConstant;
  std::atomic<int64_t> version = 0;  // Counts writes, so that backward can refuse a stale value.

 private:
  int64_t bytes_;
  Fill fill_;
  std::once_flag allocated_;
  Buffer buffer_;
};

struct TensorImpl {
  TensorType type;

  // Either memory, or the number of a value in one trace.
  std::shared_ptr<Storage> storage;
  int64_t trace = 0;
  int value = -1;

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

// An absent Array for an undefined tensor.
kernels::Array ArrayOf(const Tensor& tensor);

}  // namespace lockstep
