// What a device with memory and queues of its own provides, beside its kernels.
//
// Its work is queued on streams, and the host runs ahead. Kernels, copies, allocations and frees
// take their place on the calling thread's stream, which is the compute stream but inside RunAside.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "core/device.h"

// For a function that kernels on the device call too.
#ifdef __CUDACC__
#define LOCKSTEP_HOST_DEVICE __host__ __device__
#else
#define LOCKSTEP_HOST_DEVICE
#endif

namespace lockstep {

// The end of some work on a side stream.
class DeviceEvent {
 public:
  virtual ~DeviceEvent() = default;

  // Has the calling thread's stream wait for it. The host goes on.
  virtual void Join() = 0;
  virtual bool Passed() = 0;
};

// A pipeline's channels take the numbers from kFirstChannel on.
enum SideStream : uint8_t { kCopyStream = 1, kCommunicationStream, kFirstChannel };

class Accelerator {
 public:
  virtual ~Accelerator() = default;

  // As in "NVIDIA H100 80GB HBM3", and what tells it from all others on its host.
  virtual std::string Model() const = 0;
  virtual std::string Identity() const = 0;

  virtual int64_t Capacity() const = 0;  // Of its memory, in bytes.

  virtual std::byte* Allocate(int64_t bytes) = 0;
  virtual void Free(std::byte* block, int64_t bytes) = 0;

  // Zeroed host memory that the device addresses as its own. Only the calls here may touch it.
  virtual std::byte* AllocatePinned(int64_t bytes) = 0;
  virtual void FreePinned(std::byte* block) = 0;

  virtual void CopyWithin(const void* from, int64_t bytes, void* to) = 0;
  virtual void CopyFromHost(const void* from, int64_t bytes, void* to) = 0;
  virtual void CopyToHost(const void* from, int64_t bytes, void* to) = 0;

  // Queues what `body` does on a side stream, after all that the thread has queued so far. Memory
  // from outside `body` that it uses must stay until the event is joined, or has passed.
  virtual std::unique_ptr<DeviceEvent> RunAside(int stream, absl::FunctionRef<void()> body) = 0;

  // Waits for the thread's stream, and throws the first fault that a kernel has met.
  virtual void Synchronize() = 0;
};

// A back end calls this when it is linked. `start` throws if the machine has no such device.
bool RegisterAccelerator(Accelerator& (*start)());

// Null for the CPU.
Accelerator* AcceleratorOf(Device device);

std::string_view NameOf(Device device);

// Whether ops are to be sized for a GPU. That follows the current device, unless this names
// another: a dry run compiles on the CPU for a device that it may not have.
bool TargetsGpu();
std::optional<Device>& DryRunDevice();

// Copies between the host and any device, whose memory may be offloaded. The host's side is free,
// or filled, when they return. CopyToHost synchronizes, and nothing else in a step does.
void CopyWithin(Device device, const void* from, int64_t bytes, void* to);
void CopyFromHost(Device device, const void* from, int64_t bytes, void* to);
void CopyToHost(Device device, const void* from, int64_t bytes, void* to);

}  // namespace lockstep
