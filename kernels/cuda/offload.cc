#include "kernels/cuda/offload.h"

#include <algorithm>
#include <array>
#include <map>
#include <memory>

#include "core/memory/buffer.h"
#include "kernels/cuda/batch.h"
#include "kernels/cuda/event.h"
#include "kernels/cuda/runtime.h"

namespace lockstep::kernels::cuda {
namespace {

constexpr int64_t kSlotBytes = 4 << 20;

thread_local bool in_update = false;

class Ring {
 public:
  // Copies into a slot on the stream `first`, and out of it on `second`.
  void Move(const std::byte* from, cudaStream_t first, int64_t bytes, std::byte* to,
            cudaStream_t second) {
    for (int64_t done = 0; done < bytes; done += kSlotBytes) {
      const int64_t size = std::min(kSlotBytes, bytes - done);
      Slot& slot = slots_[next_++ % slots_.size()];
      if (slot.emptied) slot.emptied->HoldUp(first);
      CopyOn(first, from + done, size, slot.memory.data());
      CudaEvent(first).HoldUp(second);
      CopyOn(second, slot.memory.data(), size, to + done);
      slot.emptied = std::make_unique<CudaEvent>(second);
    }
  }

 private:
  struct Slot {
    Buffer memory{kSlotBytes, Device::kCuda};
    std::unique_ptr<CudaEvent> emptied;
  };

  std::array<Slot, 6> slots_;  // Two pieces of a weight and its moments.
  size_t next_ = 0;
};

struct Transfers {
  // Readies the streams to move these pinned bytes, and returns the caller's.
  cudaStream_t Begin(Bytes pinned) {
    const cudaStream_t own = CurrentStream();
    const auto next = stored.lower_bound(pinned.end);
    if (next != stored.begin() && std::prev(next)->second > pinned.start) Finish(own);
    if (!std::exchange(running, true)) CudaEvent(own).HoldUp(StreamNumber(kFetchStream));
    return own;
  }

  void Finish(cudaStream_t stream) {
    if (!stored.empty()) CudaEvent(StreamNumber(kStoreStream)).HoldUp(stream);
    stored.clear();
    running = false;
  }

  Ring arriving;
  Ring leaving;
  bool running = false;
  std::map<uintptr_t, uintptr_t> stored;  // The starts and ends of what may still be on its way.
};

Transfers* transfers = nullptr;

Transfers& TheTransfers() {
  if (transfers == nullptr) transfers = new Transfers;
  return *transfers;
}

}  // namespace

void Fetch(const Array& offloaded, int64_t start, const Array& piece) {
  const std::scoped_lock lock(GpuMutex());
  const auto scope = InUpdate();
  const std::byte* from = offloaded.as<std::byte>() + start * SizeOf(piece.dtype);
  const int64_t bytes = piece.size() * SizeOf(piece.dtype);
  const cudaStream_t own = TheTransfers().Begin({from, bytes});
  transfers->arriving.Move(from, StreamNumber(kFetchStream), bytes, piece.as<std::byte>(), own);
}

void Store(const Array& piece, int64_t start, const Array& offloaded) {
  const std::scoped_lock lock(GpuMutex());
  const auto scope = InUpdate();
  std::byte* to = offloaded.as<std::byte>() + start * SizeOf(piece.dtype);
  const int64_t bytes = piece.size() * SizeOf(piece.dtype);
  if (bytes == 0) return;
  const Bytes pinned(to, bytes);
  const cudaStream_t own = TheTransfers().Begin(pinned);
  transfers->leaving.Move(piece.as<std::byte>(), own, bytes, to, StreamNumber(kStoreStream));
  transfers->stored[pinned.start] = pinned.end;
}

ScopedValue<bool> InUpdate() { return {in_update, true}; }

void FinishTransfers(cudaStream_t stream) {
  if (transfers != nullptr && !in_update) transfers->Finish(stream);
}

}  // namespace lockstep::kernels::cuda
