// Where tensors live, and which kernels compute on them.
#pragma once

#include <cstdint>

namespace lockstep {

enum class Device : uint8_t { kCpu, kCuda };

// The process's device: new tensors are made there, and ops take no others. So choose it first,
// before the Mesh and the model. Under a launcher, each rank of a host gets a GPU of its own.
// Throws if the build or the machine lacks the device.
void UseDevice(Device device);
Device CurrentDevice();

// Lets a GPU round the factors of fp32 matrix products to TF32, for its tensor cores. It is off at
// first, and the CPU has no such format.
void AllowTf32(bool allowed);
bool IsTf32Allowed();

}  // namespace lockstep
