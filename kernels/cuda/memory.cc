#include "kernels/cuda/memory.h"

#include <algorithm>

#include "core/error.h"
#include "core/memory/buffer.h"
#include "kernels/cuda/runtime.h"

namespace lockstep::kernels::cuda {
namespace {

constexpr int64_t kAlignment = 256;  // That of cudaMalloc, which cuBLASLt wants of its workspace.
constexpr int64_t kPage = 2 << 20;
constexpr int64_t kLeastRegion = 32 << 20;

int64_t BlockSize(int64_t bytes) { return RoundUp(std::max<int64_t>(bytes, 1), kAlignment); }
int64_t Mebibytes(int64_t bytes) { return CeilDiv(bytes, 1 << 20); }

}  // namespace

std::byte* DeviceMemory::Allocate(cudaStream_t stream, int64_t bytes,
                                  absl::FunctionRef<void()> drain) {
  bytes = BlockSize(bytes);
  std::optional<std::byte*> block = free_[stream].Take(bytes);
  if (!block) {
    if (!AddRegion(stream, std::max(bytes, kLeastRegion - kAlignment))) {
      drain();
      ReleaseIdleRegions();
      drain();  // Only then can another stream have that memory.
      if (!AddRegion(stream, bytes)) FailOutOfMemory(bytes);
    }
    block = free_[stream].Take(bytes);
  }
  used_ += bytes;
  return *block;
}

void DeviceMemory::Free(std::byte* block, int64_t bytes) {
  free_[std::prev(regions_.upper_bound(block))->second.stream].Give(block, BlockSize(bytes));
  used_ -= BlockSize(bytes);
}

// Its end stays unused, so that blocks of two regions never touch.
bool DeviceMemory::AddRegion(cudaStream_t stream, int64_t bytes) {
  bytes = RoundUp(bytes + kAlignment, kPage) - kAlignment;
  void* start = nullptr;
  const cudaError_t status = cudaMallocAsync(&start, bytes + kAlignment, stream);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();  // Forgets it, for the sake of a user's own CUDA code.
    return false;
  }
  Check(status, "cudaMallocAsync");
  regions_[static_cast<std::byte*>(start)] = {stream, bytes};
  free_[stream].Give(static_cast<std::byte*>(start), bytes);
  return true;
}

void DeviceMemory::ReleaseIdleRegions() {
  std::erase_if(regions_, [&](const auto& entry) {
    const auto& [start, region] = entry;
    if (!free_[region.stream].Remove(start, region.bytes)) return false;
    Check(cudaFreeAsync(start, region.stream), "cudaFreeAsync");
    return true;
  });
}

void DeviceMemory::FailOutOfMemory(int64_t bytes) const {
  size_t free = 0;
  size_t total = 0;
  Check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  Fail(ErrorKind::kResourceExhausted, "out of GPU memory: cannot allocate ", Mebibytes(bytes),
       " MiB; tensors hold ", Mebibytes(used_), " MiB of the GPU's ", total >> 20, ", and ",
       free >> 20,
       " are free; lower --per_device_train_batch_size and raise --gradient_accumulation_steps, or "
       "use --recompute, --bf16, --optimize_offload or --sharding");
}

}  // namespace lockstep::kernels::cuda
