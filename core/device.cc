#include "core/device.h"

#include <atomic>

#include "core/error.h"
#include "core/memory/accelerator.h"
#include "core/memory/offload.h"

namespace lockstep {
namespace {

std::atomic<Device> current = Device::kCpu;
std::atomic<bool> tf32 = false;
Accelerator& (*start_accelerator)() = nullptr;

}  // namespace

void UseDevice(Device device) {
  AcceleratorOf(device);
  current = device;
}

Device CurrentDevice() { return current.load(std::memory_order_relaxed); }

void AllowTf32(bool allowed) { tf32 = allowed; }

bool IsTf32Allowed() { return tf32; }

std::optional<Device>& DryRunDevice() {
  static std::optional<Device> device;
  return device;
}

bool TargetsGpu() { return DryRunDevice().value_or(CurrentDevice()) != Device::kCpu; }

bool RegisterAccelerator(Accelerator& (*start)()) {
  start_accelerator = start;
  return true;
}

Accelerator* AcceleratorOf(Device device) {
  if (device == Device::kCpu) return nullptr;
  Require(start_accelerator != nullptr,
          "this build has no CUDA back end; build it with --config=cuda");
  return &start_accelerator();
}

std::string_view NameOf(Device device) { return device == Device::kCpu ? "cpu" : "cuda"; }

void CopyWithin(Device device, const void* from, int64_t bytes, void* to) {
  if (Accelerator* accelerator = AcceleratorOf(device))
    return accelerator->CopyWithin(from, bytes, to);
  CopyOffloaded(static_cast<const std::byte*>(from), bytes, static_cast<std::byte*>(to));
}

void CopyFromHost(Device device, const void* from, int64_t bytes, void* to) {
  Accelerator* accelerator = AcceleratorOf(device);
  accelerator ? accelerator->CopyFromHost(from, bytes, to) : CopyWithin(device, from, bytes, to);
}

void CopyToHost(Device device, const void* from, int64_t bytes, void* to) {
  Accelerator* accelerator = AcceleratorOf(device);
  accelerator ? accelerator->CopyToHost(from, bytes, to) : CopyWithin(device, from, bytes, to);
}

}  // namespace lockstep
