#include "io/folder_lock.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <thread>

#include "core/status.h"
#include "io/progress.h"

namespace lockstep {
namespace {

// The ranks of a job that was just killed take a moment to go.
constexpr int kTries = 60;
constexpr auto kPause = std::chrono::milliseconds(50);

// Its last holder may have removed the file after this process opened it.
bool IsStillThere(const File& file) {
  struct stat opened{};
  struct stat named{};
  return fstat(file.descriptor(), &opened) == 0 && stat(file.path().c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

}  // namespace

FolderLock::FolderLock(const std::string& folder) : path_(JoinPath(folder, kFile)) {
  MakeFolders(folder);
  for (int tries = 1;; ++tries) {
    const File& file = file_.emplace(path_, File::Mode::kAppend);
    const bool locked = flock(file.descriptor(), LOCK_EX | LOCK_NB) == 0;
    if (!locked && errno != EWOULDBLOCK) {
      Note(absl::StrCat("Nothing keeps other runs out of ", folder,
                        ", since its file system has no locks: ", std::strerror(errno)));
      return;
    }
    if (locked && IsStillThere(file)) {
      char host[256] = {};
      gethostname(host, sizeof(host) - 1);
      // The lock holds without it, also on a full disk.
      if (ftruncate(file.descriptor(), 0) == 0)
        CatchErrors([&] {
          file.Write(absl::StrCat(" (process ", getpid(), " on ", host, ")"));
        }).IgnoreError();
      return;
    }
    if (tries == kTries)
      Fail(ErrorKind::kUnavailable, folder, " is in use by another run",
           CatchErrors([&] { return ReadFile(path_); }).value_or(""),
           "; wait for it, or choose another folder");
    std::this_thread::sleep_for(kPause);
  }
}

FolderLock::~FolderLock() { unlink(path_.c_str()); }

}  // namespace lockstep
