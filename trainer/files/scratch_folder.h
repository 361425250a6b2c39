// A new folder, which is removed with this object.
#pragma once

#include <string>
#include <string_view>

namespace lockstep::trainer {

class ScratchFolder {
 public:
  // Its name begins with `purpose`.
  ScratchFolder(const std::string& parent, std::string_view purpose);
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace lockstep::trainer
