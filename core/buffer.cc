#include "core/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <iterator>
#include <map>
#include <mutex>
#include <set>

#include "core/error.h"

namespace lockstep {
namespace {

constexpr int64_t kSmall = 32 << 10;  // Below this, malloc is as good.
constexpr int64_t kPage = 4 << 10;
constexpr int64_t kHugePage = 2 << 20;
constexpr int64_t kRegion = 64 << 20;

[[noreturn]] void FailOutOfMemory(int64_t bytes) {
  Fail("out of memory: cannot allocate ", CeilDiv(bytes, 1 << 20),
       " MiB; use a smaller batch, sequence length or model");
}

// Best fit over mapped regions. An eager step frees and allocates the same sizes again and again,
// and a page fault on fresh memory costs more than most ops do, so freed blocks stay mapped.
class Pool {
 public:
  std::byte* Take(int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    auto fit = by_size_.lower_bound({bytes, nullptr});
    if (fit == by_size_.end()) {
      ReleaseIdleRegions();
      MapRegion(bytes);
      fit = by_size_.lower_bound({bytes, nullptr});
    }
    const auto [size, block] = *fit;
    Remove(block, size);
    if (size > bytes) Insert(block + bytes, size - bytes);
    return block;
  }

  void Give(std::byte* block, int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    if (const auto next = by_address_.find(block + bytes); next != by_address_.end()) {
      bytes += next->second;
      Remove(next->first, next->second);
    }
    if (const auto next = by_address_.lower_bound(block); next != by_address_.begin()) {
      const auto [start, size] = *std::prev(next);
      if (start + size == block) {
        Remove(start, size);
        block = start;
        bytes += size;
      }
    }
    Insert(block, bytes);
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
    Insert(start, bytes);
  }

  void ReleaseIdleRegions() {
    std::erase_if(regions_, [&](const auto& entry) {
      const auto& [start, region] = entry;
      const auto block = by_address_.find(start);
      if (block == by_address_.end() || block->second != region.bytes) return false;
      Remove(start, region.bytes);
      munmap(region.mapping, region.bytes + kHugePage);
      return true;
    });
  }

  void Insert(std::byte* block, int64_t bytes) {
    by_address_[block] = bytes;
    by_size_.emplace(bytes, block);
  }

  void Remove(std::byte* block, int64_t bytes) {
    by_address_.erase(block);
    by_size_.erase({bytes, block});
  }

  std::mutex mutex_;
  std::map<std::byte*, Region> regions_;
  std::map<std::byte*, int64_t> by_address_;
  std::set<std::pair<int64_t, std::byte*>> by_size_;
};

Pool& ThePool() {
  static Pool* const pool = new Pool;
  return *pool;
}

std::atomic<int64_t> buffer_count = 0;

}  // namespace

Buffer::Buffer(int64_t bytes, Device device) : size_(bytes), device_(device) {
  buffer_count.fetch_add(1, std::memory_order_relaxed);
  if (bytes < 0 || bytes > (int64_t{1} << 60)) FailOutOfMemory(int64_t{1} << 60);
  if (bytes >= kSmall) {
    data_ = ThePool().Take(RoundUp(bytes, kPage));
    return;
  }
  data_ = static_cast<std::byte*>(
      std::aligned_alloc(kBufferAlignment, RoundUp(std::max<int64_t>(bytes, 1), kBufferAlignment)));
  if (data_ == nullptr) FailOutOfMemory(bytes);
}

Buffer::~Buffer() {
  if (size_ >= kSmall) {
    ThePool().Give(data_, RoundUp(size_, kPage));
  } else {
    std::free(data_);
  }
}

int64_t BufferCount() { return buffer_count.load(); }

}  // namespace lockstep
