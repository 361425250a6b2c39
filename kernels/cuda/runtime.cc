#include "kernels/cuda/runtime.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <map>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "core/error.h"
#include "core/memory/buffer.h"
#include "core/scoped.h"
#include "kernels/backend.h"
#include "kernels/cuda/batch.h"
#include "kernels/cuda/event.h"
#include "kernels/cuda/memory.h"
#include "kernels/cuda/offload.h"

namespace lockstep::kernels::cuda {
namespace {

constexpr int kComputeStream = 0;
constexpr int64_t kChunk = 4 << 20;

thread_local int current_stream = kComputeStream;

int LocalRank() {
  for (const char* name : {"OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"}) {
    int rank = 0;
    if (const char* text = std::getenv(name); text && absl::SimpleAtoi(text, &rank))
      return std::max(0, rank);
  }
  return 0;
}

// Streams that share a hardware queue wait for each other, and so does a kernel's first launch if
// it loads the kernel. Either could stall behind a pipeline's message that waits for this rank. The
// driver reads these when it starts, which MPI may have it do.
const bool kSetForRanks = std::getenv("PMIX_RANK") &&
                          setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0) == 0 &&
                          setenv("CUDA_MODULE_LOADING", "EAGER", 0) == 0;

// A launcher may also show each rank one GPU only. The mesh refuses ranks that share one.
int ChooseOrdinal() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  Require(status != cudaErrorInsufficientDriver, ErrorKind::kFailedPrecondition,
          "there is no NVIDIA driver, or it is too old for CUDA ", CUDART_VERSION / 1000,
          "; check nvidia-smi, or use the CPU");
  Require(status == cudaSuccess && count > 0, ErrorKind::kFailedPrecondition, "no GPU was found (",
          cudaGetErrorString(status),
          "); check nvidia-smi and CUDA_VISIBLE_DEVICES, or use the CPU");
  return LocalRank() % count;
}

class CudaDevice final : public Accelerator {
 public:
  CudaDevice() {
    Check(cudaGetDeviceProperties(&properties_, ordinal_), "cudaGetDeviceProperties");
    Require(properties_.major >= 8, "the GPU ", properties_.name, " has compute capability ",
            properties_.major, ".", properties_.minor, ", and 8.0 is the least");
    Stream(kComputeStream);
    for (Chunk& chunk : uploads_) chunk.bytes = AllocatePinned(kChunk);
    download_ = AllocatePinned(kChunk);
    seen_fault_ = reinterpret_cast<Fault*>(AllocatePinned(sizeof(Fault)));
    fault_ = reinterpret_cast<Fault*>(Allocate(sizeof(Fault)));
    Check(cudaMemsetAsync(fault_, 0, sizeof(Fault), Current()), "cudaMemsetAsync");
  }

  std::string Model() const override { return properties_.name; }

  std::string Identity() const override {
    std::string uuid;
    for (const char byte : properties_.uuid.bytes)
      absl::StrAppend(&uuid, absl::Hex(static_cast<uint8_t>(byte), absl::kZeroPad2));
    return uuid;
  }

  int64_t Capacity() const override { return static_cast<int64_t>(properties_.totalGlobalMem); }

  std::byte* Allocate(int64_t bytes) override {
    const std::scoped_lock lock(GpuMutex());
    return memory_.Allocate(Stream(current_stream), bytes, [&] { Drain(); });
  }

  void Free(std::byte* block, int64_t bytes) override {
    const std::scoped_lock lock(GpuMutex());
    NoteFreed({block, bytes});
    memory_.Free(block, bytes);
  }

  std::byte* AllocatePinned(int64_t bytes) override {
    const std::scoped_lock lock(GpuMutex());
    Stream(current_stream);
    void* block = nullptr;
    const cudaError_t status =
        cudaHostAlloc(&block, std::max<int64_t>(bytes, 1), cudaHostAllocMapped);
    Require(status != cudaErrorMemoryAllocation, ErrorKind::kResourceExhausted,
            "out of host memory: cannot pin ", CeilDiv(bytes, 1 << 20),
            " MiB more; shard the offloaded state over more hosts with --sharding");
    Check(status, "cudaHostAlloc");
    return static_cast<std::byte*>(std::memset(block, 0, bytes));
  }

  // For destructors. The block of a GPU that has failed is left to the process's end.
  void FreePinned(std::byte* block) override try {
    const std::scoped_lock lock(GpuMutex());
    CudaEvent(Current()).Wait();
    Check(cudaFreeHost(block), "cudaFreeHost");
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }

  void CopyWithin(const void* from, int64_t bytes, void* to) override {
    const std::scoped_lock lock(GpuMutex());
    CopyOn(Current(), from, bytes, to);
  }

  // Through a ring of pinned chunks, since a copy from other memory may wait for the stream.
  void CopyFromHost(const void* from, int64_t bytes, void* to) override {
    const std::scoped_lock lock(GpuMutex());
    for (int64_t done = 0; done < bytes; done += kChunk) {
      const int64_t size = std::min(kChunk, bytes - done);
      if (uploaded_ + size > kChunk) {
        std::ranges::rotate(uploads_, uploads_.begin() + 1);
        uploaded_ = 0;
        if (uploads_[0].last_use) uploads_[0].last_use->Wait();
      }
      std::byte* staged = uploads_[0].bytes + uploaded_;
      std::memcpy(staged, static_cast<const std::byte*>(from) + done, size);
      uploaded_ += RoundUp(size, 16);
      uploads_[0].last_use =
          RunOn(kCopyStream, [&] { CopyWithin(staged, size, static_cast<std::byte*>(to) + done); });
      uploads_[0].last_use->Join();
    }
  }

  void CopyToHost(const void* from, int64_t bytes, void* to) override {
    const std::scoped_lock lock(GpuMutex());
    for (int64_t done = 0; done < bytes; done += kChunk) {
      const int64_t size = std::min(kChunk, bytes - done);
      CopyWithin(static_cast<const std::byte*>(from) + done, size, download_);
      Synchronize();
      std::memcpy(static_cast<std::byte*>(to) + done, download_, size);
    }
  }

  std::unique_ptr<DeviceEvent> RunAside(int stream, absl::FunctionRef<void()> body) override {
    return RunOn(stream, body);
  }

  void Synchronize() override {
    const std::scoped_lock lock(GpuMutex());
    CopyWithin(fault_, sizeof(Fault), seen_fault_);
    CudaEvent(Current()).Wait();
    if (seen_fault_->site == 0) return;
    Check(cudaMemsetAsync(fault_, 0, sizeof(Fault), Current()), "cudaMemsetAsync");
    Fail(absl::StrReplaceAll(
        std::ranges::find(sites_, seen_fault_->site, &Sites::value_type::second)->first,
        {{"$0", absl::StrCat(seen_fault_->value)}, {"$1", absl::StrCat(seen_fault_->limit)}}));
  }

  cudaStream_t Current(void (*send)() = SendOpenBatch) {
    FinishTransfers(Stream(current_stream));
    send();
    return Stream(current_stream);
  }

  cudaStream_t Stream(int index) {
    // CUDA keeps a current device for each thread.
    thread_local bool chosen = false;
    if (!chosen) Check(cudaSetDevice(ordinal_), "cudaSetDevice");
    chosen = true;
    cudaStream_t& stream = streams_[index];
    if (stream == nullptr) {
      // A lower number goes first. Other ranks wait for the side streams.
      const int priority = index == kComputeStream ? 0 : -1;
      Check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority),
            "cudaStreamCreateWithPriority");
    }
    return stream;
  }

  Fault* fault() const { return fault_; }
  int64_t SiteNamed(std::string message) {
    return sites_.try_emplace(std::move(message), sites_.size() + 1).first->second;
  }

 private:
  using Sites = std::map<std::string, int64_t>;

  struct Chunk {
    std::byte* bytes;
    std::unique_ptr<CudaEvent> last_use;
  };

  std::unique_ptr<CudaEvent> RunOn(int stream, absl::FunctionRef<void()> body) {
    const std::scoped_lock lock(GpuMutex());
    CudaEvent start(Current());
    const ScopedValue aside(current_stream, stream);
    start.Join();
    body();
    return std::make_unique<CudaEvent>(Current());
  }

  // A pipeline's channels have no memory of their own, and may be waiting for this rank's next job.
  void Drain() {
    Current();
    for (const auto& [index, stream] : streams_) {
      if (index < kFirstChannel) CudaEvent(stream).Wait();
    }
  }

  const int ordinal_ = ChooseOrdinal();
  cudaDeviceProp properties_{};
  std::map<int, cudaStream_t> streams_;
  DeviceMemory memory_;
  std::array<Chunk, 4> uploads_{};
  int64_t uploaded_ = 0;  // Into the first of them.
  std::byte* download_ = nullptr;
  Fault* fault_ = nullptr;
  Fault* seen_fault_ = nullptr;
  Sites sites_;
};

CudaDevice& TheDevice() {
  static auto* const device = new CudaDevice;
  return *device;
}

}  // namespace

void Check(cudaError_t status, std::string_view call) {
  if (status != cudaSuccess)
    Fail(ErrorKind::kInternal, "CUDA failed in ", call, ": ", cudaGetErrorString(status));
}

Accelerator& Gpu() { return TheDevice(); }

std::recursive_mutex& GpuMutex() {
  static auto* const mutex = new std::recursive_mutex;
  return *mutex;
}

cudaStream_t CurrentStream() { return TheDevice().Current(); }

cudaStream_t StreamForKernel() { return TheDevice().Current(SendOpenBatchUnlessPassed); }

cudaStream_t StreamNumber(int number) { return TheDevice().Stream(number); }

void CopyOn(cudaStream_t stream, const void* from, int64_t bytes, void* to) {
  if (bytes > 0)
    Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "cudaMemcpyAsync");
}

Fault* FaultRecord() { return TheDevice().fault(); }

FaultSite SiteFor(std::string_view message) {
  const std::scoped_lock lock(GpuMutex());
  const RunningOp& op = CurrentOp();
  const std::string place = op.module.empty() ? "" : absl::StrCat(" in '", op.module, "'");
  return {FaultRecord(), TheDevice().SiteNamed(absl::StrCat(op.name, place, ": ", message))};
}

}  // namespace lockstep::kernels::cuda
