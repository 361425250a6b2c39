// The calls of the CUDA runtime that the back end makes. One that it should not make, such as a
// blocking copy or allocation, is missing, and so fails to link.
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "core/memory/buffer.h"
#include "core/memory/free_list.h"
#include "tests/cuda/doubles/device.h"
#include "tests/cuda/harness/blocks.h"

struct CUstream_st {
  std::deque<std::function<bool()>> steps;
};

struct CUevent_st {
  std::shared_ptr<bool> passed = std::make_shared<bool>(true);  // Of the last record.
};

namespace lockstep::doubles {
namespace {

constexpr int kGpus = 8;
constexpr size_t kDefaultShared = 48 << 10;
constexpr int kMostShared = 99 << 10;  // On sm_86 and sm_89, which have the least.

struct Gpu {
  Gpu() {
    madvise(arena, arena_bytes, MADV_HUGEPAGE);  // Or each change of its protection is slow.
    free.Give(arena, arena_bytes);
  }

  const int64_t arena_bytes = int64_t{TheControls().computes ? 16 : 512} << 30;
  std::byte* arena = static_cast<std::byte*>(
      mmap(nullptr, arena_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  FreeList<std::byte*> free;
  std::map<const std::byte*, size_t> blocks;
  std::map<const std::byte*, size_t> pinned;
  std::vector<std::byte*> fresh;  // Blocks that are still to be filled with NaN.
  size_t used = 0;
  std::vector<cudaStream_t> streams;
  std::map<const void*, size_t> shared_limits;
  std::recursive_mutex mutex;
  int64_t calls = 0;
};

Gpu& TheGpu() {
  static auto* const gpu = new Gpu;
  return *gpu;
}

thread_local int chosen_gpu = -1;

int64_t WithGuard(size_t bytes) { return RoundUp(static_cast<int64_t>(bytes), 256) + 4096; }

bool RunOneStep() {
  std::vector<cudaStream_t> order = TheGpu().streams;
  if (TheControls().side_streams_first) std::ranges::reverse(order);
  for (cudaStream_t stream : order) {
    if (stream->steps.empty() || !stream->steps.front()()) continue;
    stream->steps.pop_front();
    return true;
  }
  return false;
}

// Or until all streams are stuck.
void RunUntil(const bool& done) {
  Gpu& gpu = TheGpu();
  if (done ||
      std::ranges::all_of(gpu.streams, [](cudaStream_t stream) { return stream->steps.empty(); }))
    return;
  mprotect(gpu.arena, gpu.arena_bytes, PROT_READ | PROT_WRITE);
  for (std::byte* block : std::exchange(gpu.fresh, {})) {
    if (gpu.blocks.contains(block)) std::memset(block, 0xff, gpu.blocks[block]);
  }
  while (!done && RunOneStep()) {
  }
  mprotect(gpu.arena, gpu.arena_bytes, PROT_NONE);
}

bool Inside(const std::map<const std::byte*, size_t>& blocks, const void* address, size_t bytes) {
  const auto* start = static_cast<const std::byte*>(address);
  const auto next = blocks.upper_bound(start);
  return next != blocks.begin() &&
         start + bytes <= std::prev(next)->first + std::prev(next)->second;
}

// `letter` is for Controls::order, and zero if the work is no launch.
cudaError_t Queue(cudaStream_t stream, char letter, std::function<void()> work) {
  TheControls().launches += letter != 0;
  const auto step = [letter, work = std::move(work)] {
    if (letter > ' ' && TheControls().order) *TheControls().order += letter;
    work();
    return true;
  };
  return Enqueue(stream, step) ? cudaSuccess : cudaErrorInvalidResourceHandle;
}

}  // namespace

std::unique_lock<std::recursive_mutex> Enter() {
  std::unique_lock lock(TheGpu().mutex);
  ++TheGpu().calls;
  return lock;
}

bool Enqueue(cudaStream_t stream, std::function<bool()> step) {
  if (chosen_gpu < 0 || std::ranges::count(TheGpu().streams, stream) == 0) return false;
  if (TheControls().computes) stream->steps.push_back(std::move(step));
  return true;
}

bool IsAddressable(const void* start, size_t bytes) {
  return Inside(TheGpu().blocks, start, bytes) || Inside(TheGpu().pinned, start, bytes);
}

cudaError_t Launch(const void* kernel, dim3 blocks, int threads, size_t shared, cudaStream_t stream,
                   std::function<void()> thread) {
  const auto lock = Enter();
  if (blocks.x == 0 || blocks.x > INT32_MAX || blocks.y == 0 || blocks.y > 65535 || blocks.z != 1 ||
      threads > 1024)
    return cudaErrorInvalidConfiguration;
  if (shared > std::max(kDefaultShared, TheGpu().shared_limits[kernel]))
    return cudaErrorInvalidValue;
  return Queue(stream, 'k', [=, thread = std::move(thread)] {
    harness::RunGrid(blocks, threads, shared, thread);
  });
}

void RunInBackground() {
  static std::once_flag once;
  std::call_once(once, [] {
    std::thread([] {
      for (int64_t seen = 0;;) {
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        const std::scoped_lock lock(TheGpu().mutex);
        if (std::exchange(seen, TheGpu().calls) == TheGpu().calls) RunUntil(false);
      }
    }).detach();
    std::atexit([] { TheGpu().mutex.lock(); });
  });
}

Controls& TheControls() {
  static const char* const order = std::getenv("LOCKSTEP_SIDE_STREAMS_FIRST");
  static Controls controls{.side_streams_first = order != nullptr && *order == '1'};
  return controls;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorInvalidValue ? "invalid argument" : "the double refused the call";
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  *count = visible && std::string_view(visible) == "0" ? 1 : kGpus;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kGpus) return cudaErrorInvalidDevice;
  chosen_gpu = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {.name = "a test double",
                 .uuid = {{static_cast<char>(device)}},
                 .totalGlobalMem = size_t{80} << 30,
                 .major = 8};
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const auto lock = Enter();
  *total = TheControls().memory_bytes;
  *free = *total - TheGpu().used;
  return cudaSuccess;
}

cudaError_t cudaMallocAsync(void** address, size_t bytes, cudaStream_t stream) {
  const auto lock = Enter();
  Gpu& gpu = TheGpu();
  if (std::ranges::count(gpu.streams, stream) == 0) return cudaErrorInvalidResourceHandle;
  if (gpu.used + bytes > TheControls().memory_bytes) return cudaErrorMemoryAllocation;
  std::byte* block = gpu.free.Take(WithGuard(bytes)).value();
  if (TheControls().computes) {
    __asan_poison_memory_region(block, WithGuard(bytes));
    __asan_unpoison_memory_region(block, bytes);
  }
  gpu.used += gpu.blocks[block] = bytes;
  ++TheControls().allocations;
  *address = gpu.fresh.emplace_back(block);
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t /*stream*/) {
  const auto lock = Enter();
  RunUntil(false);
  ++TheControls().queries;
  const auto block = TheGpu().blocks.extract(static_cast<std::byte*>(address));
  if (block.empty()) return cudaErrorInvalidValue;
  if (TheControls().computes) __asan_poison_memory_region(address, block.mapped());
  TheGpu().free.Give(static_cast<std::byte*>(address), WithGuard(block.mapped()));
  TheGpu().used -= block.mapped();
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  const auto lock = Enter();
  if (posix_memalign(address, 256, bytes) != 0) return cudaErrorMemoryAllocation;
  TheGpu().pinned[static_cast<std::byte*>(*address)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* address) {
  const auto lock = Enter();
  if (TheGpu().pinned.erase(static_cast<std::byte*>(address)) == 0) return cudaErrorInvalidValue;
  std::free(address);
  return cudaSuccess;
}

// It refuses memory that is not pinned, with which the real one may block.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const auto lock = Enter();
  if (kind != cudaMemcpyDefault || !IsAddressable(to, bytes) || !IsAddressable(from, bytes))
    return cudaErrorInvalidValue;
  const bool out = Inside(TheGpu().pinned, to, bytes);
  const bool in = Inside(TheGpu().pinned, from, bytes);
  if (in || out) TheControls().copied_bytes += static_cast<int64_t>(bytes);
  return Queue(stream, out ? 'o' : (in ? 'i' : ' '), [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  const auto lock = Enter();
  return IsAddressable(to, bytes) ? Queue(stream, ' ', [=] { std::memset(to, value, bytes); })
                                  : cudaErrorInvalidValue;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  const auto lock = Enter();
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || value > kMostShared)
    return cudaErrorInvalidValue;
  TheGpu().shared_limits[kernel] = value;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  const auto lock = Enter();
  if (chosen_gpu < 0 || flags != cudaStreamNonBlocking) return cudaErrorInvalidValue;
  *stream = TheGpu().streams.emplace_back(new CUstream_st);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto lock = Enter();
  event->passed = std::make_shared<bool>(!TheControls().computes);
  return Queue(stream, 0, [passed = event->passed] { *passed = true; });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const auto lock = Enter();
  return Enqueue(stream, [passed = event->passed] { return *passed; })
             ? cudaSuccess
             : cudaErrorInvalidResourceHandle;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const auto lock = Enter();
  ++TheControls().queries;
  RunUntil(*event->passed);
  return *event->passed ? cudaSuccess : cudaErrorNotReady;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace lockstep::doubles
