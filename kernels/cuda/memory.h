// A caching allocator for GPU memory, in stream order.
//
// Each stream has a pool of its own. A freed block can be handed out again at once, since all that
// will use it is queued on the same stream, behind all that did. The pools grow by
// cudaMallocAsync: cudaMalloc may wait for all streams, and so for a receive that waits for this
// rank.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <map>

#include "absl/functional/function_ref.h"
#include "core/memory/free_list.h"

namespace lockstep::kernels::cuda {

class DeviceMemory {
 public:
  // If the GPU is full, it calls `drain`, which waits for the pools' streams, and gives idle memory
  // back.
  std::byte* Allocate(cudaStream_t stream, int64_t bytes, absl::FunctionRef<void()> drain);
  void Free(std::byte* block, int64_t bytes);

 private:
  struct Region {
    cudaStream_t stream;
    int64_t bytes;
  };

  bool AddRegion(cudaStream_t stream, int64_t bytes);
  void ReleaseIdleRegions();
  [[noreturn]] void FailOutOfMemory(int64_t bytes) const;

  std::map<std::byte*, Region> regions_;
  std::map<cudaStream_t, FreeList<std::byte*>> free_;
  int64_t used_ = 0;
};

}  // namespace lockstep::kernels::cuda
