// Keeps two runs from writing into one folder.
#pragma once

#include <optional>
#include <string>

#include "io/file.h"

namespace lockstep {

// It ends with this object or the process, so a killed run leaves no stale lock.
class FolderLock {
 public:
  static constexpr char kFile[] = ".lockstep.lock";

  // Makes the folder. Throws, naming the holder, if the lock is not free within some seconds.
  explicit FolderLock(const std::string& folder);
  ~FolderLock();

 private:
  std::optional<File> file_;
  std::string path_;
};

}  // namespace lockstep
