// The safetensors format: an 8-byte header length, a JSON header, then the tensors' bytes.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/shape.h"
#include "io/file.h"

namespace lockstep {

class SafetensorsReader {
 public:
  struct Entry {
    std::string dtype_name;      // As in the file.
    std::optional<DType> dtype;  // Unset for one that Lockstep lacks.
    Extents extents;
    int64_t offset = 0;  // In the file.
    int64_t bytes = 0;
  };

  // Throws unless the header is sound and its tensors cover the rest of the file exactly.
  explicit SafetensorsReader(const std::string& path);

  const File& file() const { return file_; }
  const std::string& path() const { return file_.path(); }
  const std::map<std::string, Entry>& entries() const { return entries_; }

  void Read(const Entry& entry, void* data) const { Read(entry, 0, entry.bytes, data); }
  void Read(const Entry& entry, int64_t start, int64_t bytes, void* data) const {
    file_.ReadAt(entry.offset + start, data, bytes);
  }

 private:
  void ReadHeader();

  File file_;
  std::map<std::string, Entry> entries_;
};

using ByteSink = std::function<void(std::string_view)>;

struct TensorBytes {
  TensorType type;
  // Gives the bytes to `sink`, in any pieces. So no more than one tensor need be in memory.
  std::function<void(const ByteSink& sink)> write;
};

// Equal tensors give an equal file. A tensor whose size is a multiple of `alignment` begins at one.
void WriteSafetensors(const std::string& path, const std::map<std::string, TensorBytes>& tensors,
                      int64_t alignment = 1);

}  // namespace lockstep
