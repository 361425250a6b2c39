// The process's GPU, as its kernels and NCCL see it. core/memory/accelerator.h is the rest of it.
#pragma once

#include <cuda_runtime_api.h>

#include <mutex>
#include <string_view>

#include "core/memory/accelerator.h"

namespace lockstep::kernels::cuda {

// Throws, naming `call`, unless it succeeded.
void Check(cudaError_t status, std::string_view call);

// Starts it at the first call. Throws if there is none.
Accelerator& Gpu();

// Whoever queues work holds this. It guards all of the back end's state.
std::recursive_mutex& GpuMutex();

// The calling thread's stream, behind all that was put off (batch.h) or is on its way (offload.h).
cudaStream_t CurrentStream();

// The same for a kernel of the running op, which may pass the open batch.
cudaStream_t StreamForKernel();

// Beside those of SideStream.
inline constexpr int kFetchStream = -1;
inline constexpr int kStoreStream = -2;
cudaStream_t StreamNumber(int number);

// Within device memory and pinned memory.
void CopyOn(cudaStream_t stream, const void* from, int64_t bytes, void* to);

// The first product does this, if nobody has before.
void StartCublas();

// Where a kernel tells of a bad value. The first stays until the host reads from the GPU.
struct Fault {
  int64_t site;  // Zero if there is none.
  int64_t value;
  int64_t limit;
};

Fault* FaultRecord();

struct FaultSite {
  Fault* record;
  int64_t id;
};

// A fault there throws `message`, after the running op's name, with the value for $0 and the limit
// for $1.
FaultSite SiteFor(std::string_view message);

}  // namespace lockstep::kernels::cuda
