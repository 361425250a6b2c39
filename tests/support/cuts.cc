// These definitions take the place of the C library's in the whole test program.
#include "tests/support/cuts.h"

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <utility>

namespace lockstep {
namespace {

thread_local const std::function<int(std::string_view)>* watcher = nullptr;

template <typename Result, typename... Arguments>
Result Call(bool watched, const char* name, Arguments... arguments) {
  if (watched && watcher != nullptr) {
    const auto* before = std::exchange(watcher, nullptr);
    const int error = (*before)(name);
    watcher = before;
    if (error != 0) {
      errno = error;
      return -1;
    }
  }
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

WatchFileCalls::WatchFileCalls(std::function<int(std::string_view)> before)
    : before_(std::move(before)) {
  watcher = &before_;
}

WatchFileCalls::~WatchFileCalls() { watcher = nullptr; }

}  // namespace lockstep

using lockstep::Call;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

ssize_t write(int file, const void* data, size_t size) {
  return Call<ssize_t>(file > STDERR_FILENO, "write", file, data, size);
}
int rename(const char* from, const char* to) noexcept {
  return Call<int>(true, "rename", from, to);
}
int link(const char* from, const char* to) noexcept { return Call<int>(true, "link", from, to); }
int symlink(const char* from, const char* to) noexcept {
  return Call<int>(true, "symlink", from, to);
}
int mkdir(const char* path, mode_t mode) noexcept { return Call<int>(true, "mkdir", path, mode); }
int remove(const char* path) noexcept { return Call<int>(true, "remove", path); }
int unlink(const char* path) noexcept { return Call<int>(true, "unlink", path); }
int unlinkat(int folder, const char* path, int flags) noexcept {
  return Call<int>(true, "unlinkat", folder, path, flags);
}

// No test cuts the power, and hundreds of saves need not wait for the disk.
int fsync(int /*file*/) { return 0; }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
