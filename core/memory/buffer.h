// Owned device memory, from a caching allocator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "core/device.h"

namespace lockstep {

inline constexpr int64_t kBufferAlignment = 64;

constexpr int64_t CeilDiv(int64_t n, int64_t divisor) { return (n + divisor - 1) / divisor; }
constexpr int64_t RoundUp(int64_t n, int64_t multiple) { return CeilDiv(n, multiple) * multiple; }

// Each kind has a pool of its own. Otherwise state would settle in the gaps between a first step's
// activations, and the next step would need new memory for them.
enum class Lifetime : uint8_t { kWithinStep, kAcrossSteps };

class Buffer {
 public:
  Buffer() = default;

  // The contents are undefined. Throws if the memory is not there.
  explicit Buffer(int64_t bytes, Device device = Device::kCpu,
                  Lifetime lifetime = Lifetime::kWithinStep);

  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(device_, other.device_);
    std::swap(lifetime_, other.lifetime_);
    return *this;
  }
  ~Buffer();

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }
  Device device() const { return device_; }

 private:
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
  Device device_ = Device::kCpu;
  Lifetime lifetime_ = Lifetime::kWithinStep;
};

// How many Buffers this process has made.
int64_t BufferCount();

}  // namespace lockstep
