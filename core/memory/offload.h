// Memory outside the device, for state that is only streamed through.
//
// It has addresses like any memory, so all kernels can read it. But a page of a file that is
// touched stays resident until it is released, and the copy below touches none.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "core/device.h"

namespace lockstep {

// Where a device's offloaded state goes: a file for the CPU, and pinned host memory for a GPU.
class OffloadSpace {
 public:
  virtual ~OffloadSpace() = default;

  // Zeros, which last as long as this object. Reserves the space, and throws if there is none.
  virtual std::byte* Allocate(int64_t bytes) = 0;
};

// The CPU needs a folder, and a GPU takes none. The file has no name, so not even a killed process
// leaves it behind.
std::shared_ptr<OffloadSpace> MakeOffloadSpace(Device device, const std::string& folder);

// Either side, or both, may be ordinary memory. Reading also starts to bring what follows from the
// disk.
void CopyOffloaded(const std::byte* from, int64_t bytes, std::byte* to);

// Gives back the resident pages of the block that holds `address`. Their contents stay.
void ReleaseOffloaded(const std::byte* address);

}  // namespace lockstep
