#include "trainer/files/cache_folder.h"

#include <unistd.h>

#include <filesystem>

#include "core/status.h"
#include "io/file.h"

namespace lockstep::trainer {

std::string CacheFolder(const DataFlags& data) {
  if (!data.cache_dir.empty()) return data.cache_dir;
  const std::string root = Environment("LOCKSTEP_CACHE");
  std::string folder =
      JoinPath(root.empty() ? JoinPath(UserCacheFolder(), "lockstep") : root, "data");
  if (CatchErrors([&] { MakeFolders(folder); }).ok() && access(folder.c_str(), W_OK) == 0)
    return folder;
  // A container's user often has no home to write to.
  return std::filesystem::temp_directory_path() / absl::StrCat("lockstep-", getuid());
}

}  // namespace lockstep::trainer
