// The bytes of a file from its start on, unpacked if its name ends in .gz or .zst.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "io/file.h"

namespace lockstep {

// The path without such an ending, which leaves the one that gives the format.
std::string_view UnpackedName(std::string_view path);

// Throws once `packed` bytes have given far more than any real data would.
void CheckExpansion(int64_t packed, int64_t unpacked);

class ByteStream {
 public:
  // Takes what it can from the front of `in`, and appends a bounded piece to `out`. Returns true at
  // the end of a member or frame, which another may follow.
  using Unpack = std::function<bool(std::string_view& in, std::string& out)>;

  explicit ByteStream(const std::string& path);

  // Appends the next piece to `out`. False at the end. Throws if the file is damaged or cut.
  bool Next(std::string& out);

  const File& file() const { return file_; }
  bool is_packed() const { return unpack_ != nullptr; }
  int64_t offset() const { return offset_; }  // How much of the file has been read.

 private:
  bool ReadPiece(std::string& out);
  bool UnpackPiece(std::string& out);

  File file_;
  int64_t size_;
  int64_t offset_ = 0;
  Unpack unpack_;
  std::string packed_;
  std::string_view unused_;  // Of `packed_`.
  int64_t unpacked_ = 0;
  bool is_whole_ = false;  // The last member has ended.
};

}  // namespace lockstep
