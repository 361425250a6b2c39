#include "core/memory/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>

#include "core/error.h"
#include "core/memory/accelerator.h"
#include "core/memory/free_list.h"

namespace lockstep {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr int64_t kSmall = 16 << 20;  // The sanitizer sees the ends only of malloc's blocks.
#else
constexpr int64_t kSmall = 32 << 10;  // Below this, malloc is as good.
#endif
constexpr int64_t kPage = 4 << 10;
constexpr int64_t kHugePage = 2 << 20;
constexpr int64_t kRegion = 64 << 20;

[[noreturn]] void FailOutOfMemory(int64_t bytes) {
  Fail(ErrorKind::kResourceExhausted, "out of memory: cannot allocate ", CeilDiv(bytes, 1 << 20),
       " MiB; use a smaller batch, sequence length or model");
}

// Best fit over mapped regions. An eager step frees and allocates the same sizes again and again,
// and a page fault on fresh memory costs more than most ops do, so freed blocks stay mapped.
class BufferPool {
 public:
  std::byte* Take(int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    std::optional<std::byte*> block = free_.Take(bytes);
    while (!block) {
      ReleaseIdleRegions();
      MapRegion(bytes);
      block = free_.Take(bytes);
    }
    return *block;
  }

  void Give(std::byte* block, int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    free_.Give(block, bytes);
  }

 private:
  // The mapping is longer than its usable part. That aligns it for huge pages, and keeps blocks of
  // two regions from ever touching.
  struct Region {
    void* mapping;
    int64_t bytes;
  };

  void MapRegion(int64_t wanted) {
    const int64_t bytes = RoundUp(std::max(wanted, kRegion), kHugePage);
    void* mapping = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) FailOutOfMemory(wanted);
    std::byte* start =
        static_cast<std::byte*>(mapping) + (-reinterpret_cast<uintptr_t>(mapping) % kHugePage);
    madvise(start, bytes, MADV_HUGEPAGE);
    regions_[start] = {mapping, bytes};
    free_.Give(start, bytes);
  }

  void ReleaseIdleRegions() {
    std::erase_if(regions_, [&](const auto& entry) {
      const auto& [start, region] = entry;
      if (!free_.Remove(start, region.bytes)) return false;
      munmap(region.mapping, region.bytes + kHugePage);
      return true;
    });
  }

  std::mutex mutex_;
  std::map<std::byte*, Region> regions_;
  FreeList<std::byte*> free_;
};

BufferPool& PoolFor(Lifetime lifetime) {
  static auto* const pools = new std::array<BufferPool, 2>;
  return (*pools)[static_cast<int>(lifetime)];
}

std::atomic<int64_t> buffer_count = 0;

}  // namespace

Buffer::Buffer(int64_t bytes, Device device, Lifetime lifetime)
    : size_(bytes), device_(device), lifetime_(lifetime) {
  buffer_count.fetch_add(1, std::memory_order_relaxed);
  if (bytes < 0 || bytes > (int64_t{1} << 60)) FailOutOfMemory(int64_t{1} << 60);
  if (Accelerator* accelerator = AcceleratorOf(device)) {
    data_ = accelerator->Allocate(bytes);
    return;
  }
  if (bytes >= kSmall) {
    data_ = PoolFor(lifetime_).Take(RoundUp(bytes, kPage));
    return;
  }
  data_ = static_cast<std::byte*>(
      std::aligned_alloc(kBufferAlignment, RoundUp(std::max<int64_t>(bytes, 1), kBufferAlignment)));
  if (data_ == nullptr) FailOutOfMemory(bytes);
}

Buffer::~Buffer() {
  if (Accelerator* accelerator = AcceleratorOf(device_)) {
    accelerator->Free(data_, size_);
  } else if (size_ >= kSmall) {
    PoolFor(lifetime_).Give(data_, RoundUp(size_, kPage));
  } else {
    std::free(data_);
  }
}

int64_t BufferCount() { return buffer_count.load(); }

}  // namespace lockstep
