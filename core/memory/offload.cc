#include "core/memory/offload.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "core/error.h"
#include "core/memory/accelerator.h"
#include "core/memory/buffer.h"

namespace lockstep {
namespace {

constexpr int64_t kReadAhead = 16 << 20;

struct FileRange {
  int64_t OffsetOf(const std::byte* address) const { return offset + (address - start); }

  std::byte* start;
  int64_t bytes;
  int descriptor;
  int64_t offset;
  const std::string* folder;
};

struct Blocks {
  std::mutex mutex;
  std::map<const std::byte*, FileRange> by_address;
};

Blocks& AllBlocks() {
  static auto* const blocks = new Blocks;
  return *blocks;
}

std::optional<FileRange> BlockAt(const std::byte* address) {
  Blocks& blocks = AllBlocks();
  const std::scoped_lock lock(blocks.mutex);
  const auto next = blocks.by_address.upper_bound(address);
  if (next == blocks.by_address.begin()) return std::nullopt;
  const FileRange& block = std::prev(next)->second;
  return address < block.start + block.bytes ? std::optional(block) : std::nullopt;
}

[[noreturn]] void FailIn(const std::string& folder, int error) {
  const bool full = error == ENOSPC || error == EDQUOT || error == EFBIG;
  Fail(KindOfErrno(error), "cannot offload to ", folder, ": ", std::strerror(error),
       full ? "; the disk is full, so free some space or" : ";", " choose another offload_dir");
}

template <typename Io, typename Byte>
void Transfer(Io io, const FileRange& block, int64_t offset, Byte* memory, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = io(block.descriptor, memory + done, bytes - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) FailIn(*block.folder, count < 0 ? errno : EIO);
    done += count;
  }
}

class OffloadFile final : public OffloadSpace {
 public:
  explicit OffloadFile(std::string folder);
  OffloadFile(const OffloadFile&) = delete;
  OffloadFile& operator=(const OffloadFile&) = delete;
  ~OffloadFile() override;

  std::byte* Allocate(int64_t bytes) override;

 private:
  std::string folder_;
  int descriptor_ = -1;
  int64_t size_ = 0;
  std::vector<std::byte*> blocks_;
};

OffloadFile::OffloadFile(std::string folder) : folder_(std::move(folder)) {
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error) FailIn(folder_, error.value());
  std::string path = folder_ + "/offload-XXXXXX";
  descriptor_ = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor_ < 0) FailIn(folder_, errno);
  unlink(path.c_str());
}

OffloadFile::~OffloadFile() {
  Blocks& blocks = AllBlocks();
  const std::scoped_lock lock(blocks.mutex);
  for (std::byte* start : blocks_) munmap(start, blocks.by_address.extract(start).mapped().bytes);
  close(descriptor_);
}

std::byte* OffloadFile::Allocate(int64_t bytes) {
  bytes = RoundUp(std::max<int64_t>(bytes, 1), sysconf(_SC_PAGESIZE));
  Blocks& blocks = AllBlocks();
  const std::scoped_lock lock(blocks.mutex);
  if (const int error = posix_fallocate(descriptor_, size_, bytes)) FailIn(folder_, error);
  void* mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, size_);
  if (mapping == MAP_FAILED) FailIn(folder_, errno);
  std::byte* start = blocks_.emplace_back(static_cast<std::byte*>(mapping));
  blocks.by_address[start] = {start, bytes, descriptor_, size_, &folder_};
  size_ += bytes;
  return start;
}

class PinnedSpace final : public OffloadSpace {
 public:
  explicit PinnedSpace(Accelerator& device) : device_(device) {}
  PinnedSpace(const PinnedSpace&) = delete;
  PinnedSpace& operator=(const PinnedSpace&) = delete;
  ~PinnedSpace() override {
    for (std::byte* block : blocks_) device_.FreePinned(block);
  }

  std::byte* Allocate(int64_t bytes) override {
    return blocks_.emplace_back(device_.AllocatePinned(bytes));
  }

 private:
  Accelerator& device_;
  std::vector<std::byte*> blocks_;
};

}  // namespace

std::shared_ptr<OffloadSpace> MakeOffloadSpace(Device device, const std::string& folder) {
  if (Accelerator* accelerator = AcceleratorOf(device)) {
    Require(folder.empty(), "a GPU offloads to host memory, so it takes no offload_dir");
    return std::make_shared<PinnedSpace>(*accelerator);
  }
  Require(!folder.empty(), "the CPU offloads to a file, so it needs an offload_dir");
  return std::make_shared<OffloadFile>(folder);
}

void CopyOffloaded(const std::byte* from, int64_t bytes, std::byte* to) {
  if (bytes == 0) return;
  if (const std::optional<FileRange> block = BlockAt(from)) {
    Transfer(pread, *block, block->OffsetOf(from), to, bytes);
    // Blocks lie in the order of their first use, so this reaches into the next weight's too.
    posix_fadvise(block->descriptor, block->OffsetOf(from) + bytes, kReadAhead,
                  POSIX_FADV_WILLNEED);
  } else if (const std::optional<FileRange> target = BlockAt(to)) {
    Transfer(pwrite, *target, target->OffsetOf(to), from, bytes);
  } else {
    std::memcpy(to, from, bytes);
  }
}

void ReleaseOffloaded(const std::byte* address) {
  if (const std::optional<FileRange> block = BlockAt(address)) {
    madvise(block->start, block->bytes, MADV_DONTNEED);
  }
}

}  // namespace lockstep
