// Files. Every failure throws an Error that names the path and the cause.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

bool IsFile(const std::string& path);
bool IsFolder(const std::string& path);
std::string JoinPath(std::string_view folder, std::string_view name);
void MakeFolders(const std::string& path);

// Sorted. Empty if there is no such folder.
std::vector<std::string> ListFolder(const std::string& path);

// True for a name that cannot lead outside the folder that it is joined to.
bool IsPlainName(std::string_view name);

// An open file descriptor.
class File {
 public:
  enum class Mode : uint8_t { kRead, kAppend, kReplace };

  explicit File(std::string path, Mode mode = Mode::kRead);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const std::string& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  int64_t size() const;

  // Throws if the file ends first.
  void ReadAt(int64_t offset, void* data, int64_t bytes) const;

  // Calls `piece` on consecutive parts of [offset, offset + bytes).
  void Scan(int64_t offset, int64_t bytes,
            const std::function<void(std::string_view)>& piece) const;

  void Write(std::string_view bytes) const;
  void Sync() const;

  // Waits for an exclusive lock, which ends with this object or the process.
  void Lock() const;

 private:
  std::string path_;
  int descriptor_;
};

// A file that appears under its name whole, or not at all.
class AtomicFile {
 public:
  explicit AtomicFile(const std::string& path);
  ~AtomicFile();

  void Write(std::string_view bytes);
  int64_t size() const { return size_; }

  // Everything written so far, for reading back.
  const File& Flush();

  void Commit() { CommitAs(path_); }
  void CommitAs(const std::string& path);

 private:
  std::string path_;
  File file_;
  std::string pending_;
  int64_t size_ = 0;
};

class MappedFile {
 public:
  explicit MappedFile(const File& file);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

std::string ReadFile(const std::string& path);
void WriteFile(const std::string& path, std::string_view bytes);

// Renames, and waits until the new name would survive a power cut.
void RenameDurably(const std::string& from, const std::string& to);

// Removes a file or a whole folder, if it is there.
void RemoveAll(const std::string& path);

template <typename T>
std::string_view BytesOf(std::span<T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

// Empty if it is not set.
std::string Environment(const char* name);

// XDG_CACHE_HOME, or .cache in the user's home.
std::string UserCacheFolder();

}  // namespace lockstep
