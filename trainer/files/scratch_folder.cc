#include "trainer/files/scratch_folder.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "core/status.h"
#include "io/file.h"

namespace lockstep::trainer {

ScratchFolder::ScratchFolder(const std::string& parent, std::string_view purpose)
    : path_(JoinPath(parent, absl::StrCat(purpose, "-XXXXXX"))) {
  MakeFolders(parent);
  if (mkdtemp(path_.data()) == nullptr)
    Fail(KindOfErrno(errno), "cannot make a folder in ", parent, ": ", std::strerror(errno));
}

ScratchFolder::~ScratchFolder() {
  CatchErrors([&] { RemoveAll(path_); }).IgnoreError();
}

}  // namespace lockstep::trainer
