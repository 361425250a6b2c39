#include "io/file.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <random>

#include "core/error.h"
#include "core/limits.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kPiece = 1 << 20;

void Check(const std::error_code& error, std::string_view action, std::string_view path) {
  if (error) Fail(KindOfErrno(error.value()), "cannot ", action, " ", path, ": ", error.message());
}

void Check(bool ok, std::string_view action, std::string_view path) {
  if (!ok) Check(std::error_code(errno, std::generic_category()), action, path);
}

int FlagsOf(File::Mode mode) {
  // Without O_NONBLOCK, opening a named pipe would wait for ever.
  if (mode == File::Mode::kRead) return O_RDONLY | O_NONBLOCK;
  return O_RDWR | O_CREAT | (mode == File::Mode::kAppend ? O_APPEND : O_TRUNC);
}

}  // namespace

bool IsFile(const std::string& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool IsFolder(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

std::string JoinPath(std::string_view folder, std::string_view name) {
  return fs::path(folder) / name;
}

void MakeFolders(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  Check(error, "create the folder", path);
}

std::vector<std::string> ListFolder(const std::string& path) {
  std::vector<std::string> names;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(path, ignored))
    names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

bool IsPlainName(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

File::File(std::string path, Mode mode)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), FlagsOf(mode) | O_CLOEXEC, 0666)) {
  Check(descriptor_ >= 0, mode == Mode::kRead ? "open" : "write", path_);
  if (mode == Mode::kRead && !IsFile(path_)) {
    close(descriptor_);
    Fail("cannot read ", path_, ": it is ", IsFolder(path_) ? "a folder" : "not a regular file");
  }
}

File::~File() { close(descriptor_); }

int64_t File::size() const {
  struct stat status{};
  Check(fstat(descriptor_, &status) == 0, "read", path_);
  return status.st_size;
}

void File::ReadAt(int64_t offset, void* data, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count =
        pread(descriptor_, static_cast<char*>(data) + done, bytes - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    Check(count >= 0, "read", path_);
    Require(count > 0, ErrorKind::kDataLoss, path_, " ends early: it is truncated");
    done += count;
  }
}

void File::Scan(int64_t offset, int64_t bytes,
                const std::function<void(std::string_view)>& piece) const {
  std::string buffer;
  for (int64_t done = 0; done < bytes; done += kPiece) {
    buffer.resize(std::min(kPiece, bytes - done));
    ReadAt(offset + done, buffer.data(), std::ssize(buffer));
    piece(buffer);
  }
}

void File::Write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    Check(count >= 0, "write", path_);
    bytes.remove_prefix(count);
  }
}

void File::Sync() const { Check(fsync(descriptor_) == 0, "write", path_); }

void File::Lock() const {
  while (flock(descriptor_, LOCK_EX) != 0) Check(errno == EINTR, "lock", path_);
}

AtomicFile::AtomicFile(const std::string& path)
    : path_(path),
      file_(absl::StrCat(path, ".", absl::Hex(std::random_device()()), ".incomplete"),
            File::Mode::kReplace) {}

AtomicFile::~AtomicFile() { unlink(file_.path().c_str()); }

void AtomicFile::Write(std::string_view bytes) {
  size_ += std::ssize(bytes);
  if (pending_.size() + bytes.size() < kPiece) {
    pending_ += bytes;
  } else {
    Flush().Write(bytes);
  }
}

const File& AtomicFile::Flush() {
  file_.Write(pending_);
  pending_.clear();
  return file_;
}

void AtomicFile::CommitAs(const std::string& path) {
  Flush().Sync();
  RenameDurably(file_.path(), path);
}

MappedFile::MappedFile(const File& file) {
  const size_t size = file.size();
  if (size == 0) return;
  const void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  Check(data != MAP_FAILED, "map", file.path());
  bytes_ = {static_cast<const char*>(data), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

std::string ReadFile(const std::string& path) {
  const File file(path);
  Require(file.size() <= kMaxWholeFileBytes, path, " has ", file.size() >> 20,
          " MiB, and a file of its kind may have ", kMaxWholeFileBytes >> 20);
  std::string bytes(file.size(), '\0');
  file.ReadAt(0, bytes.data(), std::ssize(bytes));
  return bytes;
}

void WriteFile(const std::string& path, std::string_view bytes) {
  AtomicFile file(path);
  file.Write(bytes);
  file.Commit();
}

void RenameDurably(const std::string& from, const std::string& to) {
  Check(rename(from.c_str(), to.c_str()) == 0, "write", to);
  // Some file systems cannot sync a folder, and the file is in place either way.
  const int folder = open(fs::absolute(to).parent_path().c_str(), O_RDONLY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

void RemoveAll(const std::string& path) {
  std::error_code error;
  fs::remove_all(path, error);
  Check(error, "remove", path);
}

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

std::string UserCacheFolder() {
  if (std::string folder = Environment("XDG_CACHE_HOME"); !folder.empty()) return folder;
  std::string home = Environment("HOME");
  if (home.empty()) {
    const passwd* user = getpwuid(getuid());
    home = user ? user->pw_dir : fs::temp_directory_path().string();
  }
  return JoinPath(home, ".cache");
}

}  // namespace lockstep
