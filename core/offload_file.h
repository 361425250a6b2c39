// Memory that lives in a file, for state that is only streamed through.
//
// It has addresses like any memory, so all code can read it. But a page that is touched stays
// resident until it is released, and the transfers below touch none.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace lockstep {

class OffloadFile {
 public:
  // The file has no name, so not even a killed process leaves it behind.
  explicit OffloadFile(std::string folder);
  OffloadFile(const OffloadFile&) = delete;
  OffloadFile& operator=(const OffloadFile&) = delete;
  ~OffloadFile();

  // Zeros, which last as long as this object. Reserves the space, and throws if the disk is full.
  std::byte* Allocate(int64_t bytes);

 private:
  std::string folder_;
  int descriptor_ = -1;
  int64_t size_ = 0;
  std::vector<std::byte*> blocks_;
};

// These take ordinary memory too. Reading also starts to bring what follows from the disk.
void ReadOffloaded(const std::byte* from, int64_t bytes, std::byte* to);
void WriteOffloaded(const std::byte* from, int64_t bytes, std::byte* to);

// Gives back the resident pages of the block that holds `address`. Their contents stay.
void ReleaseOffloaded(const std::byte* address);

}  // namespace lockstep
